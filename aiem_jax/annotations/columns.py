"""The value of --columns, which says what an annotation file leaves open."""

import re
from fractions import Fraction

from aiem_jax.errors import AiemError

HEADINGS = ("video", "start", "end", "sentence", "group")
NAMES = (*HEADINGS, "fps", "origin")
NO_COLUMN = "none"  # in place of the heading of the video or the group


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


def frame_rate(text: str, place: str = "--columns") -> float:
    """From `25`, `29,97` or `30000/1001`."""
    number = str(text).strip().replace(",", ".")
    is_number = re.fullmatch(r"\d{1,6}(\.\d{1,20}|/[1-9]\d{0,5})?", number)
    if not is_number or not 0 < Fraction(number) <= 1000:
        raise AiemError(f"{place}: {number[:40]!r} is not a frame rate")
    return float(Fraction(number))
