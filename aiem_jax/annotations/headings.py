"""Decides which columns of a table hold the video, the times and the sentence."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from aiem_jax.annotations.clock import decimal_mark_of, parse_seconds
from aiem_jax.annotations.ids import bare_id
from aiem_jax.annotations.tables import NoHeaderError, Table, plain
from aiem_jax.errors import AiemError, some_of

Chosen = Mapping[str, str]  # --columns: a column's name -> its heading

_UNITS = (
    *("", "s", "sec", "secs", "seconds", "in seconds", "ss.msec"),
    *("mm:ss", "hh:mm:ss", "h:mm:ss", "hh:mm:ss.ms", "ms", "msec", "milliseconds", "in ms"),
)
_SECONDS_IN = {"ms": 1e-3, "msec": 1e-3, "milliseconds": 1e-3, "min": 60.0, "minutes": 60.0}
FRAMES = 0.0  # in place of a unit's seconds: the row's frame rate decides


def _times(*words: str, units: Sequence[str] = _UNITS) -> list[str]:
    kinds = ("", "time", "timestamp")
    return [f"{word} {kind} {unit}" for unit in units for word in words for kind in kinds]


def _time_ranks(clear: Sequence[str], vague: Sequence[str]) -> list[list[str]]:
    return [_times(*clear), _times(*vague), _times(*clear, units=("frame", "frames"))]


# Each column's headings, by rank. A lower rank counts only if the table has none of a higher one.
RANKS: dict[str, Sequence[Sequence[str]]] = {
    "video": [
        ["video"],
        [
            *("video id", "video name", "video file", "video path", "file name", "file", "path"),
            *("file path", "youtube id", "vid", "media file", "media file name", "media file path"),
        ],
        ["clip", "clip id", "clip name", "id", "name", "observation id"],
    ],
    "start": _time_ranks(("start", "begin"), ("from", "in")),
    "end": _time_ranks(("end", "stop", "finish"), ("to", "out")),
    "sentence": [
        ["sentence"],
        [
            *("caption", "description", "text", "sentences", "captions", "narration", "label"),
            *("behavior", "behaviour"),
        ],
    ],
}
# A bare "duration" column is as often the event's as the video's, so it is not read.
VIDEO_DURATION = _times("video duration", "video length")
FRAME_RATE = ("fps", "frame rate")


class Places(NamedTuple):
    video: int | None  # None: the table is named after its one video
    start: int
    end: int
    sentence: int


def headings_of(column: str, chosen: Chosen) -> list[str]:
    if column in chosen:
        return [chosen[column], column]
    return [heading for rank in RANKS[column] for heading in rank]


def seconds_in(heading: str) -> float:
    """The unit that a heading names, in seconds."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).lower())
    if {"frame", "frames"} & set(words) or plain(heading).endswith(("frame", "frames")):
        return FRAMES
    if "ss" in words:  # as in ELAN's ss.msec
        return 1.0
    if re.fullmatch(
        r"(start|begin|end|stop|finish|from|to|in|out)(time(stamp)?)?ms", plain(heading)
    ):
        return 1e-3
    return _SECONDS_IN.get(words[-1] if words else "", 1.0)


def is_elan(table: Table) -> bool:
    return any(heading.lower().startswith("begin time - ") for heading in table.header)


def find_places(table: Table, chosen: Chosen) -> Places:
    """Where two columns could be one thing, their cells decide, or it is an error."""
    ranks = {**RANKS}
    if is_elan(table):  # a column for each tier. Its File Path is the document's, not the video's
        own = re.compile(r"(begin time|end time|duration)( - .*)?|file( path)?", re.IGNORECASE)
        tiers = [heading for heading in table.header if heading and not own.fullmatch(heading)]
        ranks |= {"video": [["video"], ["file"]], "sentence": [tiers]}
    elif table.places(["observation id"]) and table.places(["behavior"]):  # BORIS
        ranks["sentence"] = [["behavior"]]
    ranks |= {column: [[heading], [column]] for column, heading in chosen.items()}

    def choose(column: str, narrow: Callable[[list[int]], list[int]]) -> int | None:
        found = next(filter(None, map(table.places, ranks[column])), [])
        if len(found) > 1:
            found = narrow([place for place in found if any(table.sample(place))] or found)
        if len(found) > 1:
            headings = " or ".join(repr(table.header[place]) for place in sorted(found))
            raise AiemError(
                f"{table.name}, line {table.line}: the {column} could be {headings}; say which "
                f"with --columns {column}=HEADING"
            )
        return found[0] if found else None

    video = choose("video", lambda found: _one_video(table, found))
    start, end = (choose(side, lambda found: _one_time(table, found)) for side in ("start", "end"))
    sentence = choose("sentence", lambda found: _varying(table, found, video))
    if start is None or end is None or sentence is None:
        raise no_column(table, "sentence" if sentence is None else "start or end")
    return Places(video, start, end, sentence)


def no_column(table: Table, column: str) -> NoHeaderError:
    headings = some_of((repr(cell[:40]) for cell in table.header), 8)
    return NoHeaderError(
        f"{table.name}, line {table.line}: no {column!r} column among {headings}; name it with "
        "--columns"
    )


def _one_video(table: Table, places: list[int]) -> list[int]:
    """Columns that name the same videos are equally good, unless folders set some apart."""
    ids = {place: [bare_id(cell) for cell in table.sample(place)] for place in places}
    if len({tuple(id.rpartition("/")[2] for id in column) for column in ids.values()}) > 1:
        return places
    return [max(places, key=lambda place: len(set(ids[place])))]


def _one_time(table: Table, places: list[int]) -> list[int]:
    """Columns that give the same times, but for rounding, are as good as each other."""
    mark = decimal_mark_of(cell for place in places for cell in table.sample(place))
    try:
        columns = [
            [parse_seconds(cell, mark) * seconds_in(table.header[at]) for cell in table.sample(at)]
            for at in places
        ]
    except ValueError:
        return places
    if any(max(times) - min(times) >= 1 for times in zip(*columns, strict=True)):
        return places
    fractions = [sum(time % 1 != 0 for time in column) for column in columns]
    return [places[fractions.index(max(fractions))]]


def _varying(table: Table, places: list[int], video: int | None) -> list[int]:
    """A column that never changes within a video describes the video, and not its events."""
    if len({tuple(table.sample(place)) for place in places}) == 1:
        return places[:1]
    videos = [""] * len(table.sample(0)) if video is None else table.sample(video)

    def varies(place: int) -> bool:
        filled = {pair for pair in zip(videos, table.sample(place), strict=True) if pair[1]}
        return len(filled) > len({video for video, _ in filled})

    return places if is_elan(table) else list(filter(varies, places)) or places
