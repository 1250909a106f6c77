"""`aiem sweep`: trains and scores each row of an ablation, and writes its table and plot.

If a run fails, the others go on, except on a pod. If a finished run's input files change, delete
its folder to train it again. If a row's phrase table holds text of training videos, no row holds
any videos out. All rows then use their last step and their config's thresholds.

The sweeps `table3` and `table4` need these phrase tables in `--tables`:

- `yva`, `ya` and `vitt` come from the captions of YouCook2, ViTT and ActivityNet, as their initials
  say.
- `yva_captions` is made with `aiem phrases --writer none`.
- `howto100m` is made with `--subtitles`.
- `v3det` and `kinetics` are made with `--list`, from their class names.

The `contexts` sweeps set `measure`, which makes the two-stage system compute its own scores on
`--val`. Those videos also tune it. These sweeps take no `--folds`, keep no predictions, and give
intervals over seeds only. Their runs share stages in `WORKDIR/stages`, so use `--index` only once
those stages are finished.
"""

from __future__ import annotations

import argparse
import logging
from typing import TYPE_CHECKING, Any

from aiem_jax.cli import arguments
from aiem_jax.errors import AiemError
from aiem_jax.platform import files, outputs

if TYPE_CHECKING:
    from etils import epath

    from aiem_jax.sweep.plan import Plan

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "sweep",
        metavar="NAME|FILE",
        help="section4_1, table1 to 13, contexts_table1 to 4, or a file",
    )
    add("--workdir", required=True, metavar="DIR", help="sweeps in one folder share their runs")
    add("--config", metavar="NAME|FILE", help="what the rows change (default: the paper's model)")
    add("--seeds", type=int, default=1, metavar="N", help="runs a row (default: %(default)s)")
    add(
        "--folds",
        type=lambda text: int(text) if text.isdecimal() else text,
        metavar="K|group",
        help="cross-validate over --train and --val, in K folds or leaving one group out",
    )
    arguments.add_code(parser)
    arguments.add_inputs(parser)
    several: dict[str, Any] = {"metavar": "FILE", "nargs": "+", "action": "extend", "default": []}
    add("--train", required=True, help="annotations; a share is held out for tuning", **several)
    add("--val", help="annotations that are only scored; --folds needs none", **several)
    arguments.add_columns(parser)
    pretraining = parser.add_mutually_exclusive_group()
    arguments.add_images(pretraining)
    pretraining.add_argument("--no-pretraining", action="store_true", help="fine-tune only")
    add("--tables", metavar="DIR", help="holds the phrase tables that rows name")
    add("--out", metavar="DIR", help="for the table and plot (default: WORKDIR/results/NAME)")
    arguments.add_overwrite(parser)
    only = parser.add_mutually_exclusive_group().add_argument
    only("--list", action="store_true", help="print each run's index and state, and stop")
    only("--index", type=int, metavar="I", help="carry out this run alone, as in a Slurm array")
    only("--report", action="store_true", help="write the table of what has finished, and stop")
    arguments.add_processes(parser)
    parser.epilog = (
        "--config.a.b=VALUE sets a key in every stage; --captions.a.b=VALUE and "
        "--simulated.a.b=VALUE set it in one pretraining stage."
    )
    parser.set_defaults(overrides=[])


def run(args: argparse.Namespace) -> int:
    from aiem_jax.platform import runtime

    if args.list or args.report:
        return _sweep(args)
    with runtime.joined(args.coordinator, args.processes, args.process_id):
        return _sweep(args)


def _sweep(args: argparse.Namespace) -> int:
    from aiem_jax.platform import hosts
    from aiem_jax.sweep import runs as sweep_runs
    from aiem_jax.sweep.report import FILES

    plan = _plan(args)
    if args.list:
        for index, one in enumerate(plan.runs):
            print(index, one.label, one.folder, sweep_runs.state(one), sep="\t")
        return 0
    folder = files.absolute(args.out) if args.out else plan.workdir / "results" / plan.sweep.name
    of_rows = [path for row in plan.sweep.rows for path in row.train]
    annotations = arguments.annotation_inputs([*args.train, *args.val, *of_rows])
    inputs = [args.sweep, args.config, args.code, args.tables, *args.images, *annotations]
    guard = outputs.Guard("sweep", inputs, args.overwrite)

    def check() -> None:
        for name in FILES:
            guard.check(folder / name, (folder / name).suffix)

    if args.report:
        check()
        _report(plan, args.workdir, folder, guard)
        return 0
    if args.index is not None and not 0 <= args.index < len(plan.runs):
        raise AiemError(f"--index must be from 0 to {len(plan.runs) - 1}; --list shows the runs")
    hosts.on_first(check)  # only the host that writes knows its own files in a bucket
    runs = plan.runs if args.index is None else [plan.runs[args.index]]
    failed = sweep_runs.carry_out(plan, runs)

    def report() -> None:
        if args.index is None or all(map(sweep_runs.is_finished, plan.runs)):
            _report(plan, args.workdir, folder, guard)

    hosts.on_first(report)
    if failed:
        raise AiemError(f"{len(failed)} of {len(runs)} runs failed; the same command tries again")
    return 0


def _plan(args: argparse.Namespace) -> Plan:
    from aiem_jax.data.prepare import Dataset, Images
    from aiem_jax.sweep.file import STAGES, load_sweep
    from aiem_jax.sweep.plan import Plan, Sources

    overrides = _by_prefix(args.overrides, STAGES)
    sweep = load_sweep(args.sweep, args.config, overrides.pop("config"))
    used = {stage for row in sweep.rows for stage in row.pretrain}
    if used and not (args.images or args.no_pretraining):
        raise AiemError(
            f"the rows of {sweep.name} are pretrained: give --images or --no-pretraining"
        )
    if args.images and not used:
        raise AiemError(f"no row of {sweep.name} is pretrained, so --images would go unused")
    for stage, values in overrides.items():
        if values and not (args.images and stage in used):
            raise AiemError(f"no run has the stage {stage}, so --{stage}.* would go unused")
    dataset = Dataset(arguments.inputs_of(args), args.train, args.val, args.columns)
    images = Images(args.images) if args.images else None
    sources = Sources(dataset, images, args.tables, args.folds)
    return Plan(sweep, sources, files.absolute(args.workdir), args.seeds, overrides)


def _by_prefix(words: list[str], stages: tuple[str, ...]) -> dict[str, dict[str, str]]:
    """Overrides by their first word: "config", or a stage's name."""
    from aiem_jax.config import parse_overrides

    groups: dict[str, list[str]] = {name: [] for name in ("config", *stages)}
    group = "config"
    for word in words:
        if word.startswith("--"):
            prefix, _, rest = word[2:].partition(".")
            group, word = (prefix, f"--config.{rest}") if prefix in stages else ("config", word)
        groups[group].append(word)
    return {name: parse_overrides(given) for name, given in groups.items()}


def _report(plan: Plan, workdir: str, folder: epath.Path, guard: outputs.Guard) -> None:
    from aiem_jax.sweep.report import Report

    report = Report(plan, workdir)
    report.write(folder, guard)
    print(report.markdown(), end="")
    log.info("The table and its plot are in %s", folder)
