"""A sweep's results: a Markdown table, CSV files and a plot."""

import csv
import io
import re
import statistics
import textwrap
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from etils import epath

from aiem_jax.annotations.tables import as_text_cell
from aiem_jax.platform import outputs
from aiem_jax.sweep.file import Row
from aiem_jax.sweep.plan import Plan, Point
from aiem_jax.sweep.runs import FINISHED, scores_of, state

FILES = ("table.md", "table.csv", "runs.csv", "plot.png")
ALSO_SAVED = ("bleu4", "precision", "recall")


@dataclass(frozen=True)
class Result:
    point: Point
    scores: Mapping[str, float]  # empty until its run has finished
    state: str


class Report:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.rows = plan, plan.sweep.rows
        self.shown = plan.sweep.columns
        self.saved = list(dict.fromkeys([*self.shown, *ALSO_SAVED]))
        self.results: dict[str, list[Result]] = {row.name: [] for row in self.rows}
        for point in plan.points:
            scores = (scores_of(point.run) or {}).get(point.mode, {})
            result = Result(point, scores, FINISHED if scores else _without_paths(state(point.run)))
            self.results[point.row.name].append(result)
        # Without Java there is neither SODA_c nor METEOR.
        measured = [name for name in self.shown if any(self.values(row, name) for row in self.rows)]
        self.metrics = measured or list(self.shown)

    def values(self, row: Row, metric: str) -> list[float]:
        return [r.scores[metric] for r in self.results[row.name] if metric in r.scores]

    def summary(self, row: Row, metric: str) -> tuple[float | None, float | None]:
        """The mean and the sample standard deviation over seeds, where there are enough."""
        values = self.values(row, metric)
        return (
            statistics.fmean(values) if values else None,
            statistics.stdev(values) if len(values) > 1 else None,
        )

    def _finished(self, row: Row) -> int:
        return sum(bool(result.scores) for result in self.results[row.name])

    def markdown(self) -> str:
        cited = max(len(row.paper) for row in self.rows)
        data = "ActivityNet" if self.plan.sweep.measure else "ViTT"
        paper = [f"Paper, on {data}: " + " / ".join(list(self.shown.values())[:cited])] * bool(
            cited
        )
        header = ["", "Seeds", *(self.shown[metric] for metric in self.metrics), *paper]
        lines = [header, ["---", *["---:"] * (len(header) - 1)]]
        for row in self.rows:
            cells = [_plain(row.name), f"{self._finished(row)} of {len(self.results[row.name])}"]
            for metric in self.metrics:
                known = [value for value in self.summary(row, metric) if value is not None]
                cells.append(" ± ".join(f"{value:.1f}" for value in known))
            lines.append(cells + [" / ".join(f"{score:.1f}" for score in row.paper)] * bool(cited))
        table = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
        return "\n\n".join([f"## {_plain(self.plan.sweep.title)}", table, *self._notes()]) + "\n"

    def _notes(self) -> Iterable[str]:
        plan, sweep = self.plan, self.plan.sweep
        words = [f"{key}={value}" for key, value in sweep.overrides.items()]
        for stage, values in plan.stage_overrides.items():
            words += [f"{stage}.{key}={value}" for key, value in values.items()]
        chooses = sweep.measure and sweep.base.train.validate_every < sweep.base.train.steps
        step = "each captioner's best" if chooses else "the last"
        yield (
            f"Mean ± standard deviation over seeds, x100, at {step} step, on "
            f"{_plain(_without_paths(', '.join(plan.sources.dataset.validation)))}. "
            f"Config: {_plain(_without_paths(', '.join([sweep.config, *words])))}."
        )
        if any(row.pretrain for row in self.rows):
            shared = "Seeds share their pretraining."
            yield shared if plan.sources.images else "Pretraining was left out."
        unfinished = [
            f"- {_plain(name)}, seed {result.point.run.settings.seed}: {_plain(result.state)}"
            for name, results in self.results.items()
            for result in results
            if not result.scores
        ]
        if unfinished:
            yield "\n".join(unfinished)

    def summary_csv(self) -> str:
        header = [f"{metric}_{part}" for metric in self.saved for part in ("mean", "std")]
        rows = (
            [row.name, self._finished(row), *(x for m in self.saved for x in self.summary(row, m))]
            for row in self.rows
        )
        return _csv([["row", "seeds", *header], *rows])

    def runs_csv(self) -> str:
        rows = [
            [
                *(name, result.point.run.settings.seed, result.point.mode),
                *(result.scores.get(metric) for metric in self.saved),
                *(result.state, f"runs/{result.point.run.folder.name}"),
            ]
            for name, results in self.results.items()
            for result in results
        ]
        return _csv([["row", "seed", "mode", *self.saved, "state", "folder"], *rows])

    def plot(self) -> bytes:
        """A PNG with a panel for each metric: a bar for each row's mean, a dot for each seed."""
        from matplotlib.figure import Figure

        size = (3 + 2.3 * len(self.metrics), min(1.5 + 0.45 * len(self.rows), 100))
        figure = Figure(size, dpi=150, layout="constrained")
        panels = figure.subplots(1, len(self.metrics), sharey=True, squeeze=False)[0]
        for panel, metric in zip(panels, self.metrics, strict=True):
            for place, row in enumerate(self.rows):
                if values := self.values(row, metric):
                    mean = statistics.fmean(values)
                    panel.barh(place, mean, 0.6, color="#a6c8e4")
                    panel.plot(values, [place] * len(values), "o", color="#17456b", markersize=3.5)
                    text, at = f"{mean:.1f}", max(values)
                else:
                    text, at = "no result", 0
                panel.annotate(text, (at, place), (5, 0), textcoords="offset points", va="center")
            most = max((x for row in self.rows for x in self.values(row, metric)), default=0)
            panel.set(title=self.shown[metric], xlim=(0, 1.3 * most or 1))
            panel.spines[["top", "right"]].set_visible(False)
        names = [textwrap.fill(row.name, 30, max_lines=2) for row in self.rows]
        panels[0].set_yticks(range(len(names)), names, parse_math=False)
        panels[0].set_ylim(len(names) - 0.5, -0.5)
        figure.suptitle(textwrap.fill(self.plan.sweep.title, 80, max_lines=2), parse_math=False)
        figure.supxlabel("Bars are means, and dots are seeds", fontsize="small")
        picture = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # the tables still show such a name
            figure.savefig(picture, format="png")
        return picture.getvalue()

    def write(self, folder: epath.Path, guard: outputs.Guard) -> None:
        texts = (self.markdown(), self.summary_csv(), self.runs_csv())
        for name, content in zip(FILES, (*map(outputs.encoded, texts), self.plot()), strict=True):
            guard.write(folder / name, (folder / name).suffix, [content])


def _without_paths(text: str) -> str:
    """Tables are shared, so an absolute path keeps only its last part."""
    return re.sub(r"(?<![^\s='\"(])/(?:[^/\n,:']+/)+", "", text)


def _plain(text: str) -> str:
    """Markdown that shows the text as it is, on one line. An underscore inside a word is safe."""
    return re.sub(r"[\\`*\[\]<>|#~$&]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def _csv(rows: Iterable[Sequence[Any]]) -> str:
    def cell(value: Any) -> Any:
        if isinstance(value, str):
            return as_text_cell(value)
        return round(value, 4) if isinstance(value, float) else value

    text = io.StringIO()
    csv.writer(text).writerows([cell(value) for value in row] for row in rows)
    return text.getvalue()
