"""`aiem train`: prepares what is missing, starts or resumes, and exports.

Besides `model/`, `summary.json` and the logs, the run's folder holds these paths:

- `checkpoints/STEP/` is an Orbax checkpoint. One without its `commit_success.txt` is half written,
  and is deleted.
- `assets/` and `run.json` hold the vocabulary, phrases and settings that go with the checkpoints.
- `writer/` holds the logs and checkpoints of the writer of `base`.
- `left_out.txt` lists any videos that were missing or unreadable.
- `store/` holds the encoded videos.

For each logged `step`, `metrics.jsonl` has the `loss` and its parts, `grad_norm`, `learning_rate`,
`examples_per_second` and `input_wait_share`. Online models add `gflops_per_second`, and `mfu` on
known accelerators.
"""

import argparse

from aiem_jax.cli.arguments import add_training as add_arguments
from aiem_jax.cli.arguments import inputs_of
from aiem_jax.errors import AiemError

__all__ = ["add_arguments", "run"]


def run(args: argparse.Namespace, prepare_only: bool = False) -> int:
    from aiem_jax.config import load_settings, parse_overrides, with_values

    has_inputs = bool(args.videos or args.features or args.speech)
    if args.images and has_inputs:
        raise AiemError(
            "--images is for pretraining, and takes no --videos, --features or --speech"
        )
    if args.images and (args.train or args.val or args.task):
        raise AiemError("--images brings its own captions, and takes no --train, --val or --task")
    if args.task and (args.train or args.val or args.columns):
        raise AiemError("--task brings its own splits, and takes no --train, --val or --columns")
    if not (args.images or args.task or has_inputs):
        raise AiemError("one of --videos, --features, --speech, --images and --task is required")
    if not (args.images or args.task or args.train):
        raise AiemError(
            "--train FILE or --task NAME is required with --videos, --features and --speech"
        )
    if args.task:
        from aiem_jax import tasks  # imports TensorFlow, which takes a while

    if args.config:
        settings = load_settings(args.config, args.overrides)
    elif args.task:
        settings = with_values(tasks.own_settings(args.task), parse_overrides(args.overrides))
    else:
        raise AiemError("--config is required, except with --task")

    from aiem_jax.data.prepare import Dataset, Images
    from aiem_jax.platform import runtime
    from aiem_jax.systems import runs

    inputs = inputs_of(args) if has_inputs else None
    dataset = Dataset(inputs, args.train, args.val, args.columns) if inputs else Images(args.images)
    with runtime.joined(args.coordinator, args.processes, args.process_id):
        if args.task:
            settings, dataset = tasks.for_training(args.task, settings, inputs)
        (runs.driver.prepare if prepare_only else runs.train_model)(settings, dataset, args.workdir)
    return 0
