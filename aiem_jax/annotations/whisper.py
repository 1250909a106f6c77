"""Whisper's table, whose times are milliseconds although its headings name no unit.

Whisper's JSON, TSV and subtitles are read. Its `.txt` file has no times, and is refused.
"""

import re
import statistics

from aiem_jax.annotations.clock import is_time, parse_seconds
from aiem_jax.annotations.context import Context
from aiem_jax.annotations.records import Contents, Entry, contents, divided
from aiem_jax.annotations.tables import Table, lines_of, plain
from aiem_jax.errors import AiemError
from aiem_jax.events import Event

TABLE = "Whisper's table, in milliseconds"
_ROW = re.compile(r"(\d{1,10})\t(\d{1,10})(?:\t([^\t]*))?")
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
# Of the median event. Speech comes in segments of over 1,000 ms, and few events last 300 s.
_MOST_SECONDS, _LEAST_MILLISECONDS = 300, 1000


def read_tsv(text: str, context: Context) -> Contents | None:
    """None for any other text. Whisper never quotes a cell, so a CSV reader cannot read this."""
    if not re.match(r"start\tend\ttext(\r|\n|$)", text):
        return None
    events = []
    for line in filter(str.strip, list(lines_of(text))[1:]):
        if not (row := _ROW.fullmatch(line.rstrip())):
            return None
        sentence = (row[3] or "").strip()
        if '""' in sentence and (quoted := _QUOTED.fullmatch(sentence)):  # a spreadsheet saved it
            sentence = quoted[1].replace('""', '"')
        events.append(Event(int(row[1]), int(row[2]), sentence))
    if events and not _are_milliseconds([(e.start, e.end) for e in events], context):
        return None
    spoken = divided((event for event in events if event.sentence), 1000)
    return contents(TABLE, context.name, [Entry(context.own_id, spoken)])


def has_milliseconds(table: Table, start: int, end: int, context: Context) -> bool:
    """For whisper.cpp's CSV, and Whisper's TSV once a spreadsheet has saved it."""
    if not {*map(plain, table.header)} >= {"start", "end", "text"}:
        return False
    pairs = list(zip(table.sample(start), table.sample(end), strict=True))
    if not pairs or any(":" in cell or not is_time(cell) for pair in pairs for cell in pair):
        return False
    spans = [(parse_seconds(first), parse_seconds(last)) for first, last in pairs]
    is_whole = all(time.is_integer() for span in spans for time in span)
    return is_whole and _are_milliseconds(spans, context)


def _are_milliseconds(spans: list[tuple[float, float]], context: Context) -> bool:
    """HowTo100M's tables, and people's own, have the same headings over seconds."""
    length = statistics.median(end - start for start, end in spans)
    if length < _MOST_SECONDS:
        return False
    if facts := context.videos.facts(context.own_id):
        return max(end for _, end in spans) > 3 * facts.duration
    if length < _LEAST_MILLISECONDS:
        raise AiemError(
            f"{context.name}: the times may be seconds or milliseconds; call the columns start_s "
            "and end_s, or start_ms and end_ms"
        )
    return True
