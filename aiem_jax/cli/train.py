"""`aiem train`: prepares what is missing, starts or resumes, and exports."""

import argparse

from aiem_jax.cli.arguments import add_training as add_arguments

__all__ = ["add_arguments", "run"]


def run(args: argparse.Namespace, prepare_only: bool = False) -> int:
    from aiem_jax.config import load_settings

    settings = load_settings(args.config, args.overrides)

    from aiem_jax import runtime
    from aiem_jax.data.prepare import Dataset
    from aiem_jax.data.splits import Inputs
    from aiem_jax.training import train

    dataset = Dataset(Inputs(args.videos, args.features), args.train, args.val)
    with runtime.joined(args.coordinator, args.processes, args.process_id):
        (train.prepare_only if prepare_only else train.train)(settings, dataset, args.workdir)
    return 0
