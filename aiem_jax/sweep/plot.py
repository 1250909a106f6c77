"""A sweep's plot: a panel for each score, with a bar for each row."""

import textwrap
from typing import TYPE_CHECKING

from aiem_jax.metrics.comparison import CONFIDENCE
from aiem_jax.render.figures import DARK, GREY, LIGHT, METADATA, new_figure, saved
from aiem_jax.render.formats import one_line
from aiem_jax.sweep.summary import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plots(summary: Summary) -> dict[str, bytes]:
    """By format."""
    rows, metrics = summary.rows, summary.metrics
    width = 3 + 2.1 * len(metrics)
    with new_figure(width, min(1.6 + 0.45 * len(rows), 100)) as figure:
        panels = figure.subplots(1, len(metrics), sharey=True, squeeze=False)[0]
        for panel, metric in zip(panels, metrics, strict=True):
            _draw(panel, summary, metric)
        panels[0].set_yticks(range(len(rows)), [_wrapped(row.name, 30) for row in rows])
        panels[0].set_ylim(len(rows) - 0.5, -0.5)
        figure.suptitle(_wrapped(summary.plan.sweep.title, 80))
        key = f"Bars are means, whiskers are {CONFIDENCE:.0%} intervals, and dots are seeds."
        if any(summary.blind(metric) is not None for metric in metrics):
            key += " The dashed line is the blind baseline."
        if summary.plan.sweep.measure:
            key += " The models were tuned on the scored videos."
        figure.supxlabel(textwrap.fill(key, int(15 * width)), fontsize="small")
        return {format: saved(figure, format) for format in METADATA}


def _draw(panel: "Axes", summary: Summary, metric: str) -> None:
    most = summary.blind(metric) or 0.0
    for place, row in enumerate(summary.rows):
        text, end = "no result", 0.0
        if score := summary.score(row, metric):
            seeds = summary.by_seed(row, metric)
            whiskers = {"ecolor": DARK, "elinewidth": 1, "capsize": 3}
            panel.barh(place, score.mean, 0.6, xerr=score.margin, color=LIGHT, error_kw=whiskers)
            panel.plot(seeds, [place] * len(seeds), "o", color=DARK, markersize=3)
            text, end = f"{score.mean:.1f}", max(*seeds, score.mean + (score.margin or 0))
        panel.annotate(text, (end, place), (5, 0), textcoords="offset points", va="center")
        most = max(most, end)
    if (blind := summary.blind(metric)) is not None:
        panel.axvline(blind, color=GREY, linestyle="--", linewidth=1)
    panel.set(title=_wrapped(summary.columns[metric], 24), xlim=(0, 1.35 * most or 1))
    panel.spines[["top", "right"]].set_visible(False)


def _wrapped(text: str, width: int) -> str:
    return textwrap.fill(one_line(text), width, max_lines=2)
