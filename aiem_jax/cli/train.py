"""`aiem train`: prepares what is missing, starts or resumes, and exports."""

import argparse

from aiem_jax.cli.arguments import add_training as add_arguments
from aiem_jax.errors import AiemError

__all__ = ["add_arguments", "run"]


def run(args: argparse.Namespace, prepare_only: bool = False) -> int:
    from aiem_jax.config import load_settings

    if args.images and (args.train or args.val):
        raise AiemError("--images brings its own captions, and takes no --train or --val")
    if not (args.images or args.train):
        raise AiemError("--train FILE is required with --videos and --features")
    settings = load_settings(args.config, args.overrides)

    from aiem_jax.data.prepare import Dataset, Images
    from aiem_jax.data.splits import Inputs
    from aiem_jax.platform import runtime
    from aiem_jax.systems import runs

    inputs = Inputs(args.videos, args.features, args.fps)
    dataset = (
        Images(args.images) if args.images else Dataset(inputs, args.train, args.val, args.columns)
    )
    with runtime.joined(args.coordinator, args.processes, args.process_id):
        (runs.driver.prepare if prepare_only else runs.train_model)(settings, dataset, args.workdir)
    return 0
