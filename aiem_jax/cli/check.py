"""`aiem check`: tests this machine's or pod's devices. It needs no data and downloads nothing.

The command checks five things:

- devices: The paper's step fits in memory, if need be with the change that `aiem plan` would offer.
  A CPU takes a tiny model.
- attention: The kernel and its gradients are within 2e-2 of exact attention in bfloat16, or 1e-4 in
  float32, with each of the model's masks.
- training: The loss falls over 11 sharded steps on one random batch. The projected time leaves out
  encoding and validation.
- checkpoint: The weights and the optimiser come back unchanged.
- decoding: Beam search keeps the grammar, and all devices agree.
"""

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
