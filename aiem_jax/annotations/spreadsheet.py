"""A table with a row for each event: typed by hand, or from EPIC-Kitchens, ELAN or an editor.

The header is optional if the columns are the start, the end and the sentence, with or without the
video before them. The optional column `video duration`, or `video length`, gives a video's length.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from aiem_jax.annotations import clock, headings, timecodes, whisper
from aiem_jax.annotations.columns import NO_COLUMN, frame_rate
from aiem_jax.annotations.context import Context
from aiem_jax.annotations.headings import Places
from aiem_jax.annotations.ids import without_extension
from aiem_jax.annotations.records import Contents, Entry, by_file_name, until_the_next
from aiem_jax.annotations.tables import NoHeaderError, Table, from_text_cell, plain
from aiem_jax.errors import AiemError
from aiem_jax.events import Event

NO_TEXT = "\u2060"  # an invisible word joiner, which `aiem caption` writes for an empty sentence

log = logging.getLogger(__name__)


class _Row(NamedTuple):
    line: int
    video: str
    start: str  # empty, like the end and the sentence, where nothing happens in the video
    end: str
    sentence: str
    group: str
    video_duration: str
    rate: str
    length: str  # the event's own duration


def open_table(text: str, context: Context) -> Table:
    def required(*columns: str) -> dict[str, list[str]]:
        return {column: headings.headings_of(column, context.chosen) for column in columns}

    try:
        return Table(text, context.name, required(*Places._fields), _has_times)
    except NoHeaderError as error:
        # The file's name may give the video, and ELAN's tiers have any heading.
        for columns, is_data in (("start", "end"), None), (Places._fields[1:], _is_own_event):
            try:
                return Table(text, context.name, required(*columns), is_data)
            except NoHeaderError:
                continue
        raise error from None


def read_spreadsheet(table: Table, context: Context) -> Contents:
    places, chosen, said = headings.find_places(table, context), context.chosen, []
    for column, place in zip(Places._fields, places, strict=True):
        heading = "the file's name" if place is None else repr(table.header[place])
        if plain(chosen.get(column, heading)) not in (plain(heading), NO_COLUMN):
            log.warning("%s has no column %r, so %s is read", table.name, chosen[column], heading)
        said.append(column if plain(heading) == column else f"{column} from {heading}")
    layout, rows = f"a table ({', '.join(said)})", _rows(table, places, context)
    if any(map(timecodes.is_timecode, table.sample(places.start)[:100])):
        return by_file_name(layout, table.name, _in_timecodes(rows, context))
    in_milliseconds = places.video is None and whisper.has_milliseconds(
        table, places.start, places.end, context
    )
    entries = _in_seconds(table, places, rows, in_milliseconds, context)
    return by_file_name(whisper.TABLE if in_milliseconds else layout, table.name, entries)


def _rows(table: Table, places: Places, context: Context) -> Iterator[_Row]:
    group = context.chosen.get("group", "group")
    group_at = None if group == NO_COLUMN else table.place(group, "group")
    if group_at is None and group not in ("group", NO_COLUMN):
        log.warning("%s has no column %r, so its videos are in no group", table.name, group)
    others = map(table.places, (headings.VIDEO_DURATION, headings.FRAME_RATE, ["duration"]))
    # Premiere's markers have a name and a description, of which people fill in either.
    name_at = table.place("marker name") if "sentence" not in context.chosen else None
    wanted = [*places, group_at, *(next(iter(found), None) for found in others), name_at]
    other_tiers = headings.is_elan(table)
    is_video = _like_the_videos(table, places)
    for line, cells in table.rows(wanted, places.sentence, _has_times):
        video, start, end, sentence, *rest, marker_name = cells
        sentence = sentence or marker_name
        if not sentence and other_tiers:
            continue
        if not video and places.video is not None:
            raise AiemError(f"{table.name}, line {line}: the video is empty")
        if not start and (end or sentence or not is_video(video)):
            raise AiemError(f"{table.name}, line {line}: the start is empty")
        yield _Row(line, video or context.own_id, start, end, sentence, *rest)


def _like_the_videos(table: Table, places: Places) -> Callable[[str], bool]:
    """Tells a video without events from a note below the table, by the other videos' names."""
    if places.video is None:
        return bool
    pairs = zip(table.sample(places.video), table.sample(places.start), strict=True)
    names = {name for name, start in pairs if start}
    files_only = bool(names) and all(without_extension(name) != name for name in names)
    may_have_spaces = not names or any(" " in name for name in names)

    def is_like(name: str) -> bool:
        is_word = bool(plain(name)) and (may_have_spaces or " " not in name)
        return without_extension(name) != name or (is_word and not files_only)

    return is_like


def _in_seconds(
    table: Table, places: Places, rows: Iterable[_Row], in_milliseconds: bool, context: Context
) -> Iterator[Entry]:
    sample = table.sample(places.start) + table.sample(places.end)
    mark, mistaken = clock.decimal_mark_of(sample), clock.has_minutes_as_hours(sample)
    at = {"start": places.start, "end": places.end}
    if (duration_at := table.place(*headings.VIDEO_DURATION)) is not None:
        at["duration"] = duration_at
    units = {
        column: 1e-3 if in_milliseconds else headings.seconds_in(table.header[place])
        for column, place in at.items()
    }

    def seconds(row: _Row, column: str, cell: str) -> float:
        try:
            value = clock.parse_seconds(clock.as_typed(cell) if mistaken else cell, mark)
        except ValueError as error:
            raise _bad_time(context, row, column, cell, error) from None
        if (unit := units[column]) == 1 or ":" in cell:
            return value
        if unit < 1 and mark is None and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", cell):
            raise AiemError(
                f"{table.name}, line {row.line}: write the {column} {cell} with no point"
            )
        if unit != headings.FRAMES:
            return round(value * unit, 6)
        if not (rate := _own_rate(row, context) or context.fps):
            raise AiemError(
                f"{table.name}, line {row.line}: the times are in frames; add an 'fps' column, or "
                "--columns fps=N"
            )
        return value / rate

    for row in rows:
        duration = seconds(row, "duration", row.video_duration) if row.video_duration else None
        events = []
        if row.start:
            start, end = seconds(row, "start", row.start), seconds(row, "end", row.end)
            events = [Event(start, end, _sentence(row, context))]
        yield Entry(row.video, events, duration, from_text_cell(row.group))


def _in_timecodes(rows: Iterable[_Row], context: Context) -> Iterator[Entry]:
    """Each video has its own rate, and its own first timecode."""
    by_video = defaultdict(list)
    for row in rows:
        yield Entry(row.video, (), group=from_text_cell(row.group))
        if row.start:
            by_video[row.video].append(row)
    for video, own in by_video.items():
        times = [
            (row.start, row.end, row.length * timecodes.is_timecode(row.length)) for row in own
        ]
        rate = _own_rate(own[0], context) or timecodes.timecode_rate(context, video, times)
        events = []
        for row in own:
            span = []
            for column, cell in ("start", row.start), ("end", row.end):
                try:
                    span.append(timecodes.timecode_seconds(cell, rate))
                except ValueError as error:
                    raise _bad_time(context, row, column, cell, error) from None
            events.append(Event(span[0], span[1], _sentence(row, context)))
        counting = timecodes.Counting(rate, ";" if ";" in own[0].start else ":")
        events = timecodes.from_video_start(context, video, events, counting)
        if all(event.start == event.end for event in events):  # markers, set as chapters are
            events = list(until_the_next((event.start, event.sentence) for event in events))
        yield Entry(video, events)


def _own_rate(row: _Row, context: Context) -> float | None:
    return frame_rate(row.rate, f"{context.name}, line {row.line}") if row.rate else None


def _bad_time(context: Context, row: _Row, column: str, cell: str, error: ValueError) -> AiemError:
    cause = f"{cell[:40]!r} {error}" if cell else "is empty"
    return AiemError(f"{context.name}, line {row.line}: the {column} {cause}")


def _sentence(row: _Row, context: Context) -> str:
    if not row.sentence:
        raise AiemError(f"{context.name}, line {row.line}: the sentence is empty")
    return "" if row.sentence == NO_TEXT else from_text_cell(row.sentence)


def _has_times(cells: list[str]) -> bool:
    return all(clock.is_time(cell) or timecodes.is_timecode(cell) for cell in cells[1:3])


def _is_own_event(cells: list[str]) -> bool:
    """A start, an end and a sentence, as LosslessCut and Audacity write them."""
    return _has_times(["", *cells]) and not clock.is_time(cells[2])
