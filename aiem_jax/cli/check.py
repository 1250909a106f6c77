"""`aiem check`: tests this machine's or pod's devices. It needs no data and downloads nothing."""

import argparse

from aiem_jax.cli import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--workdir",
        metavar="DIR",
        help="a folder or bucket to try a checkpoint in, which is then deleted",
    )
    arguments.add_processes(parser)


def run(args: argparse.Namespace) -> int:
    from aiem_jax.platform import hosts, runtime

    with runtime.joined(args.coordinator, args.processes, args.process_id):
        from aiem_jax.plan.check import Check

        for part, text in Check(args.workdir).run():
            if hosts.is_first():
                print(f"{part:<12}" + text.replace("\n", "\n" + " " * 12), flush=True)
        first = hosts.is_first()
    if first:
        print("All is well.")
    return 0
