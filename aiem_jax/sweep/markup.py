"""Tables of plain text as Markdown, LaTeX and CSV, in which no text becomes markup or a formula."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

from aiem_jax.annotations.tables import as_text_cell
from aiem_jax.render.formats import one_line

Table = Sequence[Sequence[str]]  # a header, and rows that each start with their name
MINUS = "\u2212"
_LATEX = str.maketrans(
    {
        **{sign: f"\\{sign}" for sign in "{}$&#%_"},
        **{sign: f"{{{sign}}}" for sign in "[]*"},  # a row may not start with these
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
        "±": r"$\pm$",
        MINUS: "$-$",
    }
)


def markdown(
    title: str, tables: Sequence[Table], notes: Sequence[str], items: Sequence[str]
) -> str:
    blocks = [f"## {_markdown_text(title)}"]
    for header, *rows in tables:
        lines = [list(map(_markdown_text, row)) for row in (header, *rows)]
        lines.insert(1, ["---", *["---:"] * (len(header) - 1)])
        blocks.append("\n".join(f"| {' | '.join(cells)} |" for cells in lines))
    blocks += map(_markdown_text, notes)
    if items:
        blocks.append("\n".join(f"- {_markdown_text(item)}" for item in items))
    return "\n\n".join(blocks) + "\n"


def _markdown_text(text: str) -> str:
    """An underscore inside a word is safe."""
    return re.sub(r"[\\`*\[\]<>|#~$&]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", one_line(text))


def latex(title: str, tables: Sequence[Table], notes: Sequence[str]) -> str:
    """One float, which shrinks to the width of the text."""
    caption = _latex_text(" ".join([f"{title.rstrip('.')}.", *notes]))
    lines = [r"% Needs \usepackage{adjustbox,booktabs}", r"\begin{table}", r"\centering"]
    lines.append(rf"\caption{{{caption}}}")
    for table in tables:
        header, *rows = (" & ".join(map(_latex_text, row)) + r" \\" for row in table)
        lines += [r"\par\medskip", r"\begin{adjustbox}{max width=\linewidth}"]
        lines += [rf"\begin{{tabular}}{{l{'r' * (len(table[0]) - 1)}}}", r"\toprule"]
        lines += [header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", r"\end{adjustbox}"]
    return "\n".join([*lines, r"\end{table}"]) + "\n"


def _latex_text(text: str) -> str:
    return re.sub("-(?=-)", "-{}", one_line(text).translate(_LATEX))  # -- would become a dash


def csv_text(rows: Iterable[Sequence[Any]]) -> str:
    """Where the separator is not the comma, bare text could split into a formula."""

    def cell(value: Any) -> Any:
        if isinstance(value, str):
            return as_text_cell(value)
        return round(value, 4) if isinstance(value, float) else value

    text = io.StringIO()
    for row in rows:
        splits = any(isinstance(value, str) and re.search("[;\t]", value) for value in row)
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC) if splits else csv.writer(text)
        writer.writerow(map(cell, row))
    return text.getvalue()
