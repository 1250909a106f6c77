"""The annotations of Vid2Seq.

Vid2Seq's CSV has a row for each video. Its cells hold lists, and its times are in microseconds.
"""

import ast
from collections.abc import Iterator
from typing import Any

from aiem_jax.annotations.json_fields import duration_of, events_of, number
from aiem_jax.annotations.records import Contents, Entry, contents, divided
from aiem_jax.annotations.tables import Table
from aiem_jax.errors import AiemError

_COLUMNS = ("video_id", "duration", "start", "end", "caption")
_MOST_LIST_CHARACTERS = 1 << 20


def is_vid2seq(table: Table) -> bool:
    if not all(table.places([column]) for column in _COLUMNS):
        return False
    return any(cell.startswith("[") for cell in table.sample(table.places(["start"])[0]))


def read_vid2seq(table: Table) -> Contents:
    return contents("Vid2Seq's table, in microseconds", table.name, _entries(table))


def _entries(table: Table) -> Iterator[Entry]:
    places = [table.places([column])[0] for column in _COLUMNS]
    for line, (id, duration, *lists) in table.rows(places, text=len(table.header)):
        place = f"{table.name}, line {line}"
        starts, ends, captions = (_list(cell, place) for cell in lists)
        if len(starts) != len(ends):
            raise AiemError(f"{place} has {len(starts)} starts and {len(ends)} ends")
        events = events_of([[*pair] for pair in zip(starts, ends, strict=True)], captions, place)
        seconds = number(duration, f"{place}: the duration") / 1e6
        yield Entry(id, divided(events, 1e6), duration_of({"duration": seconds}, place))


def _list(cell: str, place: str) -> list[Any]:
    """A Python list, as pandas writes it. It is parsed, and never run."""
    try:
        value = ast.literal_eval(cell) if len(cell) <= _MOST_LIST_CHARACTERS else None
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        value = None
    if not isinstance(value, list) or not all(isinstance(v, str | int | float) for v in value):
        raise AiemError(f"{place}: {cell[:40]!r} is not a list of numbers or of sentences")
    return value
