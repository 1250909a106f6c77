"""`aiem prepare`: `aiem train` up to the first step."""

import argparse

from aiem_jax.cli import train
from aiem_jax.cli.arguments import add_training as add_arguments

__all__ = ["add_arguments", "run"]


def run(args: argparse.Namespace) -> int:
    return train.run(args, prepare_only=True)
