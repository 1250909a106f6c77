"""A sweep's results: its tables, the notes that say how they were measured, and its plot."""

import os
import re
import statistics
from collections.abc import Iterator
from typing import Any

from etils import epath

from aiem_jax.errors import some_of
from aiem_jax.metrics.comparison import CONFIDENCE
from aiem_jax.metrics.intervals import Estimate
from aiem_jax.platform import outputs
from aiem_jax.sweep import markup
from aiem_jax.sweep.file import parts_of
from aiem_jax.sweep.folds import BY_GROUP
from aiem_jax.sweep.plan import Plan
from aiem_jax.sweep.plot import plots
from aiem_jax.sweep.runs import predictions_of
from aiem_jax.sweep.summary import Summary

FILES = ("table.md", "table.tex", "table.csv", "runs.csv", "plot.png", "plot.svg", "plot.pdf")
ALSO_SAVED = ("bleu4", "precision", "recall")
INTERVAL_COLUMNS = ("low", "high", "difference", "difference_low", "difference_high", "blind")


class Report:
    def __init__(self, plan: Plan, workdir: str = "") -> None:
        """`workdir` is the sweep's folder as the user wrote it, which runs.csv repeats."""
        self.plan, self.sweep, self.summary = plan, plan.sweep, Summary(plan)
        self.workdir = os.path.expanduser(workdir)
        of_labels = ["frame_accuracy", "edit"] * self.summary.has_labels
        self.saved = list(dict.fromkeys([*self.sweep.columns, *ALSO_SAVED, *of_labels]))

    def markdown(self) -> str:
        return markup.markdown(self.sweep.title, self._tables(), self._notes(), self._unfinished())

    def latex(self) -> str:
        return markup.latex(self.sweep.title, self._tables(), self._notes())

    def _tables(self) -> list[markup.Table]:
        """The scores, and the differences from the first row."""
        summary, (first, *others) = self.summary, self.sweep.rows
        metrics, headings = summary.metrics, [summary.columns[m] for m in summary.metrics]
        scores = [["", "Seeds", *headings]]
        for row in self.sweep.rows:
            cells = [_score_cell(summary.score(row, metric)) for metric in metrics]
            scores.append([row.name, f"{summary.seeds(row)} of {self.plan.seeds}", *cells])
        if cited := max(len(row.paper) for row in self.sweep.rows):
            data = "ActivityNet" if parts_of(self.sweep.base) else "ViTT"
            published = list(self.sweep.columns.values())[:cited]
            scores[0].append(f"Paper, on {data}: " + " / ".join(published))
            for line, row in zip(scores[1:], self.sweep.rows, strict=True):
                line.append(" / ".join(f"{score:.1f}" for score in row.paper))
        blind = ["" if own is None else f"{own:.1f}" for own in map(summary.blind, metrics)]
        if any(blind):
            scores.append(["Blind baseline", "", *blind, *[""] * bool(cited)])
        gaps = [[r.name, *(_gap_cell(summary.difference(r, m)) for m in metrics)] for r in others]
        if not any(cell for line in gaps for cell in line[1:]):
            return [scores]
        return [scores, [[f"Difference from {first.name}", *headings], *gaps]]

    def _notes(self) -> list[str]:
        words = [f"{key}={value}" for key, value in self.sweep.values.items()]
        for stage, values in self.plan.stage_overrides.items():
            words += [f"{stage}.{key}={value}" for key, value in values.items()]
        setup = f"Config: {', '.join([self.sweep.config, *words])}."
        if any(row.pretrain for row in self.sweep.rows):
            pretrained = self.plan.sources.images is not None
            setup += (
                " Seeds share their pretraining." if pretrained else " Pretraining was left out."
            )
        notes = [self._on_scores(), self._on_tuning(), [setup]]
        return [" ".join(map(_without_paths, sentences)) for sentences in notes]

    def _on_scores(self) -> Iterator[str]:
        summary, dataset, folds = self.summary, self.plan.sources.dataset, self.plan.folds
        named = dict.fromkeys([*(dataset.train if folds.kind else ()), *dataset.validation])
        count = f"{len(summary.videos):,} video{'s' * (len(summary.videos) != 1)} of "
        videos = count * bool(summary.videos) + ", ".join(named)
        if folds.kind == BY_GROUP:
            videos += f", as the mean of {len(folds.names)} folds that each leave one group out"
        elif folds.kind:
            videos += f", by {folds.kind}-fold cross-validation"
        yield f"Scores are x100, on {videos}."
        over = ["groups of videos" if summary.by_groups else "videos"] * (len(summary.videos) > 1)
        seeds = {summary.seeds(row) for row in self.sweep.rows}
        if over := over + ["seeds"] * (max(seeds) > 1):
            yield f"± gives the {CONFIDENCE:.0%} interval over {' and '.join(over)}."
            if 1 in seeds:
                yield "With one seed, it does not show how training varies."
            if len(self.sweep.rows) > 1:
                yield "Differences are paired, and * marks those whose interval excludes 0."
        if summary.left_out:
            yield f"Videos that some run could not read are in no row: {some_of(summary.left_out)}."
        if absent := [own for m, own in summary.columns.items() if m not in summary.metrics]:
            yield f"Not measured: {', '.join(absent)}."

    def _on_tuning(self) -> Iterator[str]:
        if self.sweep.measure:
            chosen = "Checkpoints and thresholds" if parts_of(self.sweep.base) else "Thresholds"
            yield f"{chosen}, where a row has any to choose, were chosen on the scored videos."
            yield "That flatters the scores."
            if self.plan.continues_earlier:
                yield "An earlier release began this sweep; a new --workdir starts it afresh."
            return
        held_out = [result.stored["held_out"] for result in self.summary.counted]
        if tuned := sorted(set(held_out) - {0}):
            count = " to ".join(map(str, dict.fromkeys([tuned[0], tuned[-1]])))
            yield f"A run chose its checkpoint and thresholds on {count} held-out training videos."
        if untuned := held_out.count(0):
            some = f"{untuned} of the {len(held_out)} runs" if any(held_out) else "The runs"
            yield f"{some} held no video out, and used the last step and the config's thresholds."
        yield "The scored videos had no part in training or tuning."

    def _unfinished(self) -> list[str]:
        return [
            _without_paths(f"{result.point.label}: {result.state}")
            for results in self.summary.results.values()
            for result in results
            if not result.scores
        ]

    def summary_csv(self) -> str:
        summary = self.summary
        header = [f"{metric}_{part}" for metric in self.saved for part in ("mean", "std")]
        header += [f"{metric}_{part}" for metric in self.saved for part in INTERVAL_COLUMNS]
        lines: list[list[Any]] = [["row", "seeds", *header, "tuned_on_scored_videos"]]
        for row in self.sweep.rows:
            means, intervals = [], []
            for metric in self.saved:
                seeds = summary.by_seed(row, metric)
                mean, *ends = _ends(summary.score(row, metric))
                means += [mean, statistics.stdev(seeds) if len(seeds) > 1 else None]
                intervals += [*ends, *_ends(summary.difference(row, metric)), summary.blind(metric)]
            lines.append(
                [row.name, summary.seeds(row), *means, *intervals, bool(self.sweep.measure)]
            )
        return markup.csv_text(lines)

    def runs_csv(self) -> str:
        header = ["row", "seed", "mode", *self.saved, "state", "folder", "fold", "predictions"]
        lines: list[list[Any]] = [header]
        for result in (own for results in self.summary.results.values() for own in results):
            point, run = result.point, result.point.run
            has_predictions = run.split is not None and bool(result.scores)
            lines.append(
                [
                    *(point.row.name, run.settings.seed, point.mode),
                    *map(result.scores.get, self.saved),
                    *(_without_paths(result.state), self._named(run.folder), point.fold),
                    self._named(predictions_of(run, point.mode)) if has_predictions else "",
                ]
            )
        return markup.csv_text(lines)

    def _named(self, path: epath.Path) -> str:
        return os.path.join(self.workdir, os.fspath(path.relative_to(self.plan.workdir)))

    def write(self, folder: epath.Path, guard: outputs.Guard) -> None:
        texts = (self.markdown(), self.latex(), self.summary_csv(), self.runs_csv())
        contents = (*map(outputs.encoded, texts), *plots(self.summary).values())
        for name, content in zip(FILES, contents, strict=True):
            guard.write(folder / name, (folder / name).suffix, [content])


def _score_cell(score: Estimate | None, sign: str = "") -> str:
    if score is None:
        return ""
    mean = f"{score.mean:{sign}z.1f}".replace("-", markup.MINUS)
    return mean if score.margin is None else f"{mean} ± {score.margin:.1f}"


def _gap_cell(gap: Estimate | None) -> str:
    """The star goes by the printed figures, so that it never contradicts them."""
    differs = gap and gap.margin is not None and round(abs(gap.mean), 1) > round(gap.margin, 1)
    return _score_cell(gap, "+") + "*" * bool(differs)


def _ends(score: Estimate | None) -> tuple[float | None, ...]:
    """The mean, and the two ends of its interval."""
    if score is None or score.margin is None:
        return (score.mean if score else None), None, None
    return score.mean, score.mean - score.margin, score.mean + score.margin


def _without_paths(text: str) -> str:
    """Tables are shared, so an absolute path keeps only its last part."""
    return re.sub(r"(?<![^\s='\"(])/(?:[^/\n,:']+/)+", "", text)
