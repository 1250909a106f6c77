"""Draws the plots of results.md from its own tables: `python docs/plots.py`.

Each picture keeps the figures that it shows, so a test can tell when it is out of date.
"""

import json
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

DOCS = Path(__file__).parent
OURS, THEIRS = "#1f6fb2", "#a5abb3"
PAPER = "The paper's SODA_c, on ViTT"

Table = dict[str, dict[str, str]]  # cells by row and by column


def tables(page: Path) -> dict[str, Table]:
    """A Markdown page's tables, by their first heading."""
    found = {}
    for block in page.read_text().split("\n\n"):
        if block.startswith("|"):
            lines = block.strip().splitlines()
            head, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
            found[head[0]] = {row[0]: dict(zip(head[1:], row[1:], strict=True)) for row in rows}
    return found


def shown() -> dict[str, dict[str, Table]]:
    """The tables in each picture, by its file's name."""
    found = tables(DOCS / "results.md")
    return {
        "real.png": {name: found[name] for name in ("Cooking", "Surveillance")},
        "tables.png": {name: found[name] for name in found if name.startswith("Table")},
    }


def draw_bars(axes: Axes, table: Table, column: str, colours: list[str]) -> None:
    cells = [row[column].partition(" ± ") for row in table.values()]
    names = [name.replace("`", "") for name in table]
    bars = axes.barh(names, [float(mean) for mean, _, _ in cells], color=colours)
    axes.bar_label(bars, [mean for mean, _, _ in cells], padding=3)
    axes.set(xticks=[], ylim=(len(names) - 0.5, -0.5))
    axes.margins(x=0.2)
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def draw(chosen: dict[str, Table]) -> Figure:
    """A row of panels for each table. Presets and our own runs are blue, and the rest is grey."""
    figure = Figure(figsize=(9, 1 + 0.32 * sum(map(len, chosen.values()))), layout="constrained")
    for part, (title, table) in zip(figure.subfigures(len(chosen)), chosen.items(), strict=True):
        part.suptitle(title, weight="bold")
        if PAPER in next(iter(table.values())):
            here, paper = part.subplots(1, 2, sharey=True)
            draw_bars(here, table, "SODA_c", [OURS])
            draw_bars(paper, table, PAPER, [THEIRS])
            here.set_title("SODA_c here, on cooking", loc="left", size="medium")
            paper.set_title(PAPER, loc="left", size="medium")
            continue
        colours = [OURS if name.startswith("`") else THEIRS for name in table]
        panels = part.subplots(1, 3, sharey=True)
        for axes, column in zip(panels, ("SODA_c", "CIDEr", "F1"), strict=True):
            draw_bars(axes, table, column, colours)
            axes.set_title(column, loc="left", size="medium")
    return figure


if __name__ == "__main__":
    for name, chosen in shown().items():
        draw(chosen).savefig(DOCS / "images" / name, metadata={"Description": json.dumps(chosen)})
