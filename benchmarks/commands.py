"""Times whole commands and Python calls as a user runs them, each in a new process.

    python benchmarks/commands.py [ROW ...] [--against CHECKOUT] [--workdir DIR] [--json]

A cold run starts with an empty compile cache and store, and a warm one repeats it. A large run has
ten times the input, and finds only the compile cache filled. docs/commands.md describes the rows.
"""

import argparse
import compileall
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from commands_inputs import Inputs, Labelled
from commands_rows import AIEM, ROWS, Case
from huggingface_hub.constants import HF_HOME
from process_cost import Cost, measure

from aiem_jax.platform import files

RUNS = ("cold", "warm", "large")
MODEL_STEPS = 100  # of the models that caption
Figures = dict[str, float]


@dataclass(frozen=True)
class Checkout:
    code: Path
    folder: Path  # for its models, and for what each row keeps
    inputs: Inputs

    @property
    def installed(self) -> Path:
        return self.folder / "installed"

    def install(self) -> None:
        """Lays the package out as its wheel does, so that a preset's name means its own."""
        shutil.rmtree(package := self.installed / "aiem_jax", ignore_errors=True)
        shutil.copytree(self.code / "aiem_jax", package)
        shutil.copytree(self.code / "configs", package / "configs")
        compileall.compile_dir(package, quiet=1)

    def time(self, name: str, size: int) -> Figures:
        row, kept = ROWS[name], self.folder / name
        case = self._case(kept, size)
        arguments, started = row.arguments(case), time.time()
        cost, printed = self._python(arguments, kept)
        return cost._asdict() | row.details(case, printed, started)

    def trained(self, kind: str) -> Path:
        """A short run of its own `small`. One that is already in its folder is used as it is."""
        if not (run := self.folder / f"run_on_{kind}").exists():
            print(f"Training a model on {kind} with {self.code}", file=sys.stderr)
            data = self.inputs.features(1) if kind == "features" else self.inputs.videos(1)
            case = self._case(self.folder / "training", 1)
            self._python([*AIEM, "train", *case.training(data, MODEL_STEPS)], case.out.parent)
            case.out.rename(run)
        return run

    def _case(self, kept: Path, size: int) -> Case:
        shutil.rmtree(out := kept / "out", ignore_errors=True)
        out.mkdir(parents=True)
        return Case(self.inputs, size, kept / f"store_{size}", out, self.trained)

    def _python(self, arguments: Sequence[Any], kept: Path) -> tuple[Cost, str]:
        # The hub's downloads stay where they are, although the cache folder moves.
        own = {"PYTHONPATH": str(self.installed), "XDG_CACHE_HOME": str(kept), "HF_HOME": HF_HOME}
        environment = os.environ | own
        environment.pop("JAX_COMPILATION_CACHE_DIR", None)
        return measure([sys.executable, *arguments], env=environment, cwd=kept)


def time_row(
    name: str, checkouts: Sequence[Checkout], runs: Sequence[str], repeats: int
) -> Iterator[tuple[str, list[Figures]]]:
    """Each run's figures, by checkout. The checkouts take turns."""

    def each(size: int) -> list[Figures]:
        return [checkout.time(name, size) for checkout in checkouts]

    def empty(part: str) -> None:
        for checkout in checkouts:
            shutil.rmtree(checkout.folder / name / part, ignore_errors=True)

    if "cold" in runs:
        empty("")
        yield "cold", each(1)
    elif not all((checkout.folder / name).exists() for checkout in checkouts):
        each(1)
    if "warm" in runs:
        yield "warm", list(map(_medians, zip(*(each(1) for _ in range(repeats)), strict=True)))
    if "large" in runs:
        empty("store_10")
        yield "large", each(10)
        if ROWS[name].repeats_large:
            yield "large again", each(10)


def _medians(runs: Sequence[Figures]) -> Figures:
    return {key: statistics.median(run[key] for run in runs) for key in runs[0]}


def _described(figures: Figures) -> str:
    more = (f", {key} {value:.3g} s" for key, value in figures.items() if key not in Cost._fields)
    cost = "{seconds:6.2f} s, {cpu_seconds:6.1f} CPU s, {megabytes:5.0f} MB".format_map(figures)
    return cost + "".join(more)


def report(name: str, run: str, figures: Sequence[Figures], as_json: bool) -> None:
    ours, *others = figures
    record: dict[str, Any] = {"row": name, "run": run, **ours}
    line = f"{name:20}{run:12}{_described(ours)}"
    for other in others:
        record |= {"other": other, "ratio": ours["seconds"] / other["seconds"]}
        line += f"\n{record['ratio']:23.2f} of the  {_described(other)}"
    print(json.dumps(record) if as_json else line, flush=True)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add, labelled = parser.add_argument, ("DIR", "TRAIN", "VAL")

    def path(text: str) -> Path:
        return Path(files.absolute(text))

    add("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)} (default: all)")
    add("--runs", nargs="+", choices=RUNS, default=RUNS, help="default: all")
    add("--repeats", type=int, default=1, metavar="N", help="a warm figure is a median of N")
    add("--against", type=path, metavar="CHECKOUT", help="also time this one, and give ratios")
    add("--workdir", type=path, metavar="DIR", help="keeps the inputs and models for next time")
    add("--features", nargs=3, type=path, metavar=labelled, help="in place of generated ones")
    add("--videos", nargs=3, type=path, metavar=labelled, help="in place of generated ones")
    add("--clip", type=path, metavar="VIDEO", help="in place of the generated one")
    add("--json", action="store_true", help="print a line of JSON for each run")
    args = parser.parse_args()
    if unknown := set(args.rows) - set(ROWS):
        parser.error(f"there is no row {min(unknown)}: choose from {', '.join(ROWS)}")
    if args.against and not (args.against / "aiem_jax").is_dir():
        parser.error(f"{args.against} is not a checkout: it holds no aiem_jax")
    return args


def main() -> int:
    args, failed = parse(), False
    with tempfile.TemporaryDirectory(prefix="aiem-commands-") as temporary:
        folder = args.workdir or Path(temporary)
        inputs = Inputs(
            folder / "inputs",
            args.features and Labelled("--features", *args.features),
            args.videos and Labelled("--videos", *args.videos),
            args.clip,
        )
        codes = {"ours": Path(__file__).resolve().parents[1], "other": args.against}
        checkouts = [Checkout(code, folder / own, inputs) for own, code in codes.items() if code]
        for checkout in checkouts:
            checkout.install()
        for name in args.rows or ROWS:
            try:
                for run, figures in time_row(name, checkouts, args.runs, args.repeats):
                    report(name, run, figures, args.json)
            except subprocess.CalledProcessError as error:
                print(f"{name} failed: {' '.join(error.cmd)}\n{error.stderr}", file=sys.stderr)
                failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
