"""BORIS's exports: a row for each event, or one where it starts and another where it stops.

Aggregated and tabular events both work. An observation has one clock, which starts at the time
offset and runs on through a playlist. So the offset is taken off, and a playlist is cut into its
files. To cut an export from a version before 8, give `--videos`.
"""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from aiem_jax.annotations.clock import decimal_mark_of, parse_seconds
from aiem_jax.annotations.columns import NO_COLUMN
from aiem_jax.annotations.context import Context
from aiem_jax.annotations.records import Contents, Entry, by_file_name
from aiem_jax.annotations.tables import NoHeaderError, Table
from aiem_jax.errors import AiemError, some_of
from aiem_jax.events import Event

_MEDIA = ("video", "media file name", "media file path", "media file")
_AGGREGATED = {"observation id": (), "behavior": (), "start (s)": (), "stop (s)": ()}
_TABULAR = {"time": (), "subject": (), "behavior": (), "status": ("behavior type",), "file": _MEDIA}
_SLACK_SECONDS = 1.0  # players and FFmpeg differ a little on a file's length


class _Row(NamedTuple):
    line: int
    behavior: str
    start: str
    stop: str
    status: str
    subject: str
    observation: str
    media: str
    group: str
    offset: str
    total_length: str  # of the playlist; only versions up to 7 give it
    playlist: str  # from version 8, as are the lengths of its files
    lengths: str


def open_table(text: str, name: str) -> Table | None:
    for required in _AGGREGATED, _TABULAR:
        try:
            return Table(text, name, required)
        except NoHeaderError:
            continue
    return None


def read_boris(table: Table, context: Context) -> Contents:
    return by_file_name("BORIS's events", table.name, _Export(table, context).entries())


class _Export:
    def __init__(self, table: Table, context: Context) -> None:
        self.table, self.context = table, context
        self.start_at = table.places(["start (s)", "time"])[0]
        self.mark = decimal_mark_of(table.sample(self.start_at))

    def entries(self) -> Iterator[Entry]:
        observations = defaultdict(list)
        for row in self._rows():
            observations[row.observation].append(row)
        for rows in observations.values():
            offset = next(
                filter(None, (row.offset for row in rows)), "0"
            )  # one for the observation
            rows = [row._replace(offset=row.offset or offset) for row in rows]
            events = list(self._events(rows))
            if not (playlist := self._playlist(rows[0], events)):
                yield from (Entry(row.media, [event], group=row.group) for row, event in events)
                continue
            for row, event in events:
                for video, piece in _in_playlist(event, playlist):
                    yield Entry(video, [piece], group=row.group)

    def _rows(self) -> Iterator[_Row]:
        table, chosen = self.table, self.context.chosen
        behavior_at = table.places([chosen.get("sentence", "behavior"), "behavior"])[0]
        places = [
            behavior_at,
            self.start_at,
            table.place("stop (s)"),
            table.place("status", "behavior type"),
            table.place("subject"),
            table.place("observation id"),
            table.place(chosen.get("video", "video"), *_MEDIA),
            None if chosen.get("group") == NO_COLUMN else table.place(chosen.get("group", "group")),
            *map(table.place, ("time offset (s)", "total length", "source", "media duration (s)")),
        ]
        titled = re.search(
            r'(?im)^"?time offset \(s\)\W*?(-?\d[\d.]*(,\d+)?)', "".join(table.titles)
        )
        for line, cells in table.rows(places, behavior_at):
            if not (row := _Row(line, *cells)).behavior:
                raise AiemError(f"{table.name}, line {line}: the behavior is empty")
            media = row.observation if row.media in ("", "NA") else row.media  # as in a live one
            yield row._replace(media=media, offset=row.offset or (titled[1] if titled else ""))

    def _seconds(self, row: _Row, time: str, mark: str | None = None) -> float:
        try:
            return parse_seconds(time.strip(), mark or self.mark)
        except ValueError as error:
            place = f"{self.table.name}, line {row.line}"
            raise AiemError(f"{place}: the time {time[:40]!r} {error}") from None

    def _events(self, rows: Sequence[_Row]) -> Iterator[tuple[_Row, Event]]:
        """Each with the row that starts it, in seconds from the start of the playlist."""

        def event(first: _Row, stop: str) -> tuple[_Row, Event]:
            offset = self._seconds(first, first.offset)
            start, end = (round(self._seconds(first, t) - offset, 6) for t in (first.start, stop))
            return first, Event(start, end, first.behavior)

        started: dict[tuple[str, str], _Row] = {}
        for row in rows:
            key, status = (row.subject, row.behavior), row.status.upper()
            if row.stop or status == "POINT":
                yield event(row, row.start if row.stop in ("", "NA") else row.stop)
            elif status == "START" and key not in started:
                started[key] = row
            elif status == "STOP" and key in started:
                yield event(started.pop(key), row.start)
            else:
                expected = "STOP" if key in started else "START or POINT"
                raise self._fault(row, f"has {row.status[:40]!r}, and not {expected}")
        for row in started.values():
            raise self._fault(row, "starts and never stops")

    def _fault(self, row: _Row, cause: str) -> AiemError:
        return AiemError(f"{self.table.name}, line {row.line}: {row.behavior[:40]!r} {cause}")

    def _playlist(self, top: _Row, events: list[tuple[_Row, Event]]) -> list[tuple[str, float]]:
        """The files in order, with their lengths. It is empty if the rows' own files will do."""
        if listed := re.match(r"player\s#1:([^|]+)", top.playlist):
            videos, lengths = listed[1].split(";"), top.lengths.partition("|")[0].split(";")
            if len(videos) == len(lengths) and "video" not in self.context.chosen:
                seconds = (self._seconds(top, length, mark=".") for length in lengths)
                return list(zip(map(str.strip, videos), seconds, strict=True))
        ordered = sorted(events, key=lambda pair: pair[1].start)
        videos = [video for video, _ in itertools.groupby(row.media for row, _ in ordered)]
        has_total = top.total_length not in ("", "NA")
        if len(videos) > len(set(videos)) or (len(videos) < 2 and not has_total):
            return []  # files that take turns were played side by side
        known = [facts.duration for facts in map(self.context.videos.facts, videos) if facts]
        about = f"{self.table.name}: BORIS's clock runs on through a playlist ({some_of(videos)})"
        if len(known) < len(videos):
            if len(videos) == 1:
                return []
            raise AiemError(f"{about}, and the export lacks the files' lengths: add --videos")
        unnamed = self._seconds(top, top.total_length) - sum(known) if has_total else 0
        is_first = len(videos) == 1 and ordered[0][1].start < unnamed
        if unnamed > _SLACK_SECONDS * len(videos) and not is_first:
            raise AiemError(
                f"{about}, which has {unnamed:.0f} s more of files without events: export it from "
                "BORIS 8 or later, which lists them all"
            )
        return list(zip(videos, known, strict=True))


def _in_playlist(event: Event, playlist: list[tuple[str, float]]) -> Iterator[tuple[str, Event]]:
    """An event on the clock of its own file. One that goes on into the next file is cut in two."""
    origin = 0.0
    for index, (video, length) in enumerate(playlist):
        start, end = round(event.start - origin, 6), round(event.end - origin, 6)
        limit = length if index + 1 < len(playlist) else math.inf
        if start < limit and (index == 0 or start >= 0 or end > 0):
            yield video, Event(max(start, 0.0) if index else start, min(end, limit), event.sentence)
        origin += length
