"""`aiem export`: writes a checkpoint as a self-contained model folder."""

import argparse

from aiem_jax.cli import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("workdir", metavar="WORKDIR", help="the folder of a run, finished or not")
    parser.add_argument(
        "--out", required=True, metavar="DIR", help="a new folder, or an earlier export"
    )
    parser.add_argument(
        "--step", default="best", metavar="best|latest|N", help="best is by validation (default)"
    )
    arguments.add_code(parser)


def run(args: argparse.Namespace) -> int:
    from aiem_jax.systems import runs

    runs.export_run(args.workdir, args.out, args.step)
    return 0
