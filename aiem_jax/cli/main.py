"""The entry point: picks a command, and turns errors into short messages."""

import argparse
import atexit
import gc
import importlib
import logging
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from aiem_jax import __version__
from aiem_jax.errors import AiemError, Stopped
from aiem_jax.platform.interrupts import unwinding_on

# Each is a module of this package with `add_arguments(parser)` and `run(args) -> exit status`.
COMMANDS = {
    "caption": "caption videos or a live stream",
    "transcribe": "write what is said in videos, sound files or a live stream",
    "demo": "make small videos, train on them and caption unseen ones",
    "train": "prepare, train or resume, and export a model",
    "prepare": "store records, frozen tokens and phrases, without training",
    "export": "write a checkpoint as a self-contained model folder",
    "evaluate": "caption annotated videos and score the result",
    "score": "score a predictions file against references",
    "phrases": "turn captions or subtitles into a table of action phrases",
    "sweep": "train and score each row of an ablation, and write its table and plot",
    "plan": "estimate parameters, FLOPs and memory on a topology",
    "check": "test this machine's or pod's devices on the paper's model",
    "frames": "save the frames that the video reader sees",
}


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        bars = sys.modules.get("tqdm")  # none is shown unless it was imported
        (bars.tqdm.write if bars else print)(self.format(record), file=sys.stderr)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(_without_secrets(message, message.split()))


def _without_secrets(message: str, words: Sequence[str]) -> str:
    """A URL that is given in the wrong place may reach any message."""
    from aiem_jax.platform import urls  # imports NumPy

    return urls.without_secrets(message, words)


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(prog="aiem", description="Video in, timed sentences out.")
    parser.add_argument("--version", action="version", version=f"aiem-jax {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name in argv[:1]:  # only the chosen command is imported
            module = importlib.import_module(f"aiem_jax.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    args, rest = parser.parse_known_args(argv or ["--help"])
    if "overrides" in args:  # --config.a.b=VALUE cannot be declared in advance
        args.overrides = rest
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return args


def _run(argv: Sequence[str]) -> int:
    # Before NumPy loads. Its products here are small, and its threads would spin beside JAX's.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Each full garbage collection walks all of JAX's modules, and so does the one at exit.
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    atexit.register(gc.freeze)
    args = parse(argv)
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    log = logging.getLogger("aiem_jax")
    log.handlers = [_AboveProgressBars() if sys.stderr.isatty() else logging.StreamHandler()]
    log.setLevel(logging.INFO)
    log.propagate = False
    if getattr(args, "code", None):
        from aiem_jax.platform.users_code import run_code

        run_code(args.code)
    return int(args.run(args))


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    try:
        with unwinding_on(signal.SIGINT):
            return _run(argv)
    except BrokenPipeError:  # as in `aiem caption ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (AiemError, OSError) as error:
        print(f"aiem: error: {_without_secrets(str(error), argv)}", file=sys.stderr)
        return 1
    except Stopped as stopped:
        print(f"aiem: {stopped}", file=sys.stderr)
        return stopped.status
    except KeyboardInterrupt:
        print("aiem: interrupted", file=sys.stderr)
        return 130
