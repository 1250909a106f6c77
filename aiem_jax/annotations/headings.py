"""Decides which columns of a table hold the video, the times and the sentence.

The heading of a time may add `time`, `timestamp` and a unit. `start_ms` means milliseconds, and
`start_frame` means frames. A column called `id`, `name` or `clip` is the video, unless its cells
show that it holds speakers or row numbers.
"""

import functools
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from aiem_jax.annotations.clock import decimal_mark_of, parse_seconds
from aiem_jax.annotations.columns import NO_COLUMN
from aiem_jax.annotations.context import Context
from aiem_jax.annotations.ids import bare_id, without_extension
from aiem_jax.annotations.tables import NoHeaderError, Table, plain
from aiem_jax.annotations.timecodes import is_timecode, timecode_seconds
from aiem_jax.errors import AiemError, some_of

Chosen = Mapping[str, str]  # --columns: a column's name -> its heading
Narrow = Callable[[list[int]], list[int]]  # from the places that could be a column, the better ones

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
# These may as well hold a speaker or a row's number, so their cells decide.
WEAK_VIDEO = ("clip", "clip id", "clip name", "id", "name", "observation id")
# These are the sentence only if no column with an unknown heading could be.
WEAK_SENTENCE = (
    *("name", "title", "marker name", "chapter", "action", "activity", "step", "event"),
    *("annotation", "transcript", "comment"),
)
# These are never the video or the sentence.
_ASIDE = (
    *("duration", "length", "speaker", "score", "confidence", "marker type", "group"),
    *("note", "notes", "remark", "remarks", "comments", "annotator", "tags"),
    *("index", "no", "number", "row"),
)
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
    weak = {"video": WEAK_VIDEO, "sentence": WEAK_SENTENCE}.get(column, ())
    return [*itertools.chain(*RANKS[column]), *weak]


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


def find_places(table: Table, context: Context) -> Places:
    """Where two columns could be one thing, their cells decide, or it is an error."""
    chosen, ranks = context.chosen, {**RANKS}
    if is_elan(table):  # a column for each tier. Its File Path is the document's, not the video's
        own = re.compile(r"(begin time|end time|duration)( - .*)?|file( path)?", re.IGNORECASE)
        tiers = [heading for heading in table.header if heading and not own.fullmatch(heading)]
        ranks |= {"video": [["video"], ["file"]], "sentence": [tiers]}
    ranks |= {column: [[heading], [column]] for column, heading in chosen.items()}
    unknown = [] if is_elan(table) else _unknown_places(table, chosen)
    if not unknown and "sentence" not in chosen:
        ranks["sentence"] = [*ranks["sentence"], WEAK_SENTENCE]

    def choose(column: str, found: list[int], narrow: Narrow) -> int | None:
        if len(found) > 1:
            found = narrow([place for place in found if any(table.sample(place))] or found)
        if len(found) > 1:
            headings = " or ".join(repr(table.header[place]) for place in sorted(found))
            raise AiemError(
                f"{table.name}, line {table.line}: the {column} could be {headings}; say which "
                f"with --columns {column}=HEADING"
            )
        return found[0] if found else None

    def best(column: str) -> list[int]:
        return next(filter(None, map(table.places, ranks[column])), [])

    one_video, one_time = (functools.partial(narrow, table) for narrow in (_one_video, _one_time))
    video = choose("video", best("video"), one_video)
    start, end = (choose(side, best(side), one_time) for side in ("start", "end"))
    prose = [at for at in best("sentence") if not _are_file_names(table.sample(at))]
    sentence = choose("sentence", prose, lambda found: _varying(table, found, video))
    if start is None or end is None or sentence is None:
        raise no_column(table, "sentence" if sentence is None else "start or end")
    if video is None and chosen.get("video") != NO_COLUMN and not is_elan(table):
        weak = [] if "video" in chosen else table.places(WEAK_VIDEO)
        spans = _spans(table, start, end) if weak else []
        weak = [at for at in weak if at != sentence and _names_videos(table, at, spans, context)]
        video = choose("video", weak, one_video)
        is_doubtful = (unknown or "video" in chosen) and not context.is_named_after_a_video()
        if video is None and is_doubtful:
            hint = f"video=HEADING, or video={NO_COLUMN} if the file is named after its video"
            raise NoHeaderError(f"{no_column(table, 'video')} {hint}")
    return Places(video, start, end, sentence)


def _unknown_places(table: Table, chosen: Chosen) -> list[int]:
    """Of the columns with unknown headings, any of which might be the video or the sentence."""
    known = [heading for column in RANKS for heading in headings_of(column, {})]
    known += [*chosen.values(), *_ASIDE, *_times("duration"), *VIDEO_DURATION, *FRAME_RATE]
    places = set(table.places(known))
    return [at for at, heading in enumerate(table.header) if plain(heading) and at not in places]


def _are_file_names(cells: list[str]) -> bool:
    return any(cells) and all(without_extension(cell) != cell for cell in cells if cell)


def _spans(table: Table, start: int, end: int) -> list[tuple[float, float]]:
    """The first rows' times, good enough to put in order. It is empty if any is not a time."""
    mark = decimal_mark_of(table.sample(start) + table.sample(end))

    def seconds(cell: str) -> float:
        return timecode_seconds(cell, 120) if is_timecode(cell) else parse_seconds(cell, mark)

    pairs = zip(table.sample(start), table.sample(end), strict=True)
    try:
        return [(seconds(first), seconds(last)) for first, last in pairs]
    except ValueError:
        return []


def _names_videos(
    table: Table, place: int, spans: list[tuple[float, float]], context: Context
) -> bool:
    """Whether a column with a weak heading holds videos, and not speakers or the rows' numbers.

    The rows of one video follow each other in time, and those of several videos do not.
    """
    cells = table.sample(place)
    names = list(dict.fromkeys(cells))
    if any(map(context.is_video, filter(None, names[:100]))):
        return True
    if not any(names) or context.is_named_after_a_video():
        return False
    if len(names) == 1 or not spans:
        return True
    pairs = list(itertools.pairwise(spans))
    overlap = sum(max(0, before[1] - after[0]) for before, after in pairs)
    in_order = all(before[0] <= after[0] for before, after in pairs)
    in_turn = in_order and 4 * overlap <= sum(end - start for start, end in spans)
    lowest = min(cells, key=lambda cell: (len(cell), cell))
    first = int(lowest) if lowest.isdecimal() and len(lowest) < 10 else 0
    counts_rows = set(cells) == {str(first + row) for row in range(len(cells))}  # in any order
    comes_back = len(list(itertools.groupby(cells))) > len(names)
    if in_turn and (counts_rows or comes_back):
        return False
    if in_turn or counts_rows:
        raise AiemError(
            f"{table.name}, line {table.line}: {table.header[place]!r} may or may not name the "
            f"video; say --columns video={table.header[place]}, or video={NO_COLUMN} if the file "
            "is named after its video"
        )
    return True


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
    places = [at for at in places if not any(map(is_timecode, table.sample(at)))] or places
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
