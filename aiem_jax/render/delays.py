"""Shows how a model's scores depend on its delay: as a table, and as a plot."""

import os
from collections.abc import Mapping, Sequence

from aiem_jax.errors import AiemError
from aiem_jax.metrics.scores import HEADLINE, table
from aiem_jax.render.figures import DARK, METADATA, new_figure, saved

# For each delay that was tried: "delay_seconds", `Scores.delays` and `Scores.overall`.
Rows = Sequence[Mapping[str, float]]
SHOWN = ("soda_c", "cider", "f1")


def plot_format(path: str) -> str:
    if (format := os.path.splitext(path)[1].lower().removeprefix(".")) not in METADATA:
        raise AiemError(f"{path} cannot hold a plot: end its name with .svg, .pdf or .png")
    return format


def to_text(rows: Rows) -> str:
    headings = {"delay_seconds": "Delay allowed, s", "delay": "Mean delay, s"}
    headings |= {name: HEADLINE[name] for name in SHOWN if name in rows[0]}
    cells = [[f"{row[name]:.2f}" if name in row else "" for name in headings] for row in rows]
    return table([list(headings.values()), *cells], left=())


def to_plot(rows: Rows, format: str) -> bytes:
    """A delay at which the model said nothing has no point."""
    names, rows = [name for name in SHOWN if name in rows[0]], [r for r in rows if "delay" in r]
    with new_figure(3 * len(names), 3) as figure:
        for panel, name in zip(figure.subplots(1, len(names)), names, strict=True):
            panel.plot(
                [row["delay"] for row in rows], [row[name] for row in rows], "o-", color=DARK
            )
            panel.update_datalim([(0, 0)])
            panel.autoscale()
            panel.set(title=HEADLINE[name], xlim=0, ylim=0)
            panel.spines[["top", "right"]].set_visible(False)
        figure.supxlabel("Mean delay after an event's end, in seconds", fontsize="medium")
        return saved(figure, format)
