"""A table with a row for each event: typed by hand, or from EPIC-Kitchens, ELAN or BORIS."""

import logging
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace

from aiem_jax.annotations import headings
from aiem_jax.annotations.clock import decimal_mark_of, is_time, parse_seconds
from aiem_jax.annotations.headings import Chosen, Places
from aiem_jax.annotations.ids import without_extension
from aiem_jax.annotations.records import Contents, Entry, contents
from aiem_jax.annotations.tables import NoHeaderError, Table, from_text_cell, plain
from aiem_jax.errors import AiemError
from aiem_jax.events import Event

NO_TEXT = "\u2060"  # an invisible word joiner, which `aiem caption` writes for an empty sentence

log = logging.getLogger(__name__)


def open_table(text: str, name: str, chosen: Chosen) -> Table:
    required = {column: headings.headings_of(column, chosen) for column in Places._fields}
    try:
        return Table(text, name, required, _has_times)
    except NoHeaderError as error:
        try:  # the file's name may give the video, and ELAN's tiers have any heading
            return Table(text, name, {column: required[column] for column in ("start", "end")})
        except NoHeaderError:
            raise error from None


def read_spreadsheet(table: Table, chosen: Chosen, own_id: str) -> Contents:
    """`own_id` is the video of a table that has no column for it."""
    places = headings.find_places(table, chosen)
    has_others = len(list(filter(None, table.header))) > 3 and not headings.is_elan(table)
    if places.video is None and (has_others or "video" in chosen):
        raise headings.no_column(table, "video")
    said = []
    for column, place in zip(Places._fields, places, strict=True):
        heading = "the file's name" if place is None else repr(table.header[place])
        if column in chosen and plain(chosen[column]) != plain(heading):
            log.warning("%s has no column %r, so %s is read", table.name, chosen[column], heading)
        said.append(column if plain(heading) == column else f"{column} from {heading}")
    layout = f"a table ({', '.join(said)})"
    return by_file_name(layout, table.name, _entries(table, places, own_id))


def by_file_name(layout: str, name: str, entries: Iterator[Entry]) -> Contents:
    """Ids keep their folders, and lose their extension unless it tells two videos apart."""
    ids: dict[str, str] = {}  # as written -> tidied
    extensions: dict[str, str] = {}  # the first that each stem came with
    shared: set[str] = set()  # stems that came with another too

    def tidied() -> Iterator[Entry]:
        for written, duration, events in entries:
            if (id := ids.get(written)) is None:
                path = unicodedata.normalize("NFC", from_text_cell(written)).replace("\\", "/")
                id = stem = without_extension(path := path.removeprefix("./"))
                if extension := path[len(stem) :].lower():
                    first = extensions.setdefault(stem, extension)
                    id = stem if extension == first else stem + extension
                    if id != stem:
                        shared.add(stem)
                ids[written] = id
            yield id, duration, events

    (videos,) = contents(layout, name, tidied()).sets
    for stem in sorted(shared):
        videos[stem + extensions[stem]] = replace(videos.pop(stem), id=stem + extensions[stem])
    return Contents(layout, [videos])


def _entries(table: Table, places: Places, own_id: str) -> Iterator[Entry]:
    duration_at, rate_at = (
        next(iter(table.places(words)), None)
        for words in (headings.VIDEO_DURATION, headings.FRAME_RATE)
    )
    mark = decimal_mark_of(table.sample(places.start) + table.sample(places.end))
    units = {
        column: headings.seconds_in(table.header[place]) if place is not None else 1.0
        for column, place in (
            ("start", places.start),
            ("end", places.end),
            ("duration", duration_at),
        )
    }
    if headings.FRAMES in units.values() and rate_at is None:
        raise AiemError(
            f"{table.name}, line {table.line}: the times are in frames; add an 'fps' column"
        )

    def seconds(column: str, cell: str) -> float:
        try:
            value, unit = parse_seconds(cell, mark), units[column]
        except ValueError as error:
            cause = f"{cell[:40]!r} {error}" if cell else "is empty"
            raise AiemError(f"{table.name}, line {line}: the {column} {cause}") from None
        if unit == 1 or ":" in cell:
            return value
        if unit < 1 and mark is None and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", cell):
            raise AiemError(f"{table.name}, line {line}: write the {column} {cell} with no point")
        if unit != headings.FRAMES:
            return round(value * unit, 6)
        if not is_time(rate) or parse_seconds(rate, "," if "," in rate else ".") <= 0:
            raise AiemError(f"{table.name}, line {line}: {rate[:40]!r} is not a frame rate")
        return value / parse_seconds(rate, "," if "," in rate else ".")

    other_tiers = headings.is_elan(table)
    rows = table.rows([*places, duration_at, rate_at], places.sentence, _has_times)
    for line, (video, start, end, sentence, duration, rate) in rows:  # noqa: B007 (for `seconds`)
        if not sentence and other_tiers:
            continue
        if not video and places.video is not None:
            raise AiemError(f"{table.name}, line {line}: the video is empty")
        event = Event(seconds("start", start), seconds("end", end), _text(sentence))
        if not sentence:
            raise AiemError(f"{table.name}, line {line}: the sentence is empty")
        yield video or own_id, seconds("duration", duration) if duration else None, (event,)


def _text(cell: str) -> str:
    return "" if cell == NO_TEXT else from_text_cell(cell)


def _has_times(cells: list[str]) -> bool:
    return is_time(cells[1]) and is_time(cells[2])
