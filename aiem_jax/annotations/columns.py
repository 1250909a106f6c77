"""The value of --columns, which says under which headings a table keeps its events."""

import re

NAMES = ("video", "start", "end", "sentence")


def parse_columns(text: str) -> dict[str, str]:
    """`start=From,sentence=What happens` as a mapping. Raises ValueError."""
    columns: dict[str, str] = {}
    for pair in re.split(r",(?=\s*\w+\s*=)", text):  # a heading may hold a comma
        name, _, heading = (part.strip() for part in pair.partition("="))
        if name.lower() not in NAMES or not heading:
            raise ValueError(f"{pair!r} should be NAME=HEADING, with one of {', '.join(NAMES)}")
        if columns.setdefault(name.lower(), heading) != heading:
            raise ValueError(f"{name} is given twice")
    return columns
