"""Events from a spreadsheet's CSV or TSV of video, start, end and sentence."""

import logging
import re
import unicodedata
from collections.abc import Iterable

from aiem_jax.annotations.tables import Row, parse_table
from aiem_jax.errors import AiemError
from aiem_jax.events import Event

log = logging.getLogger(__name__)

_UNITS = ("", "s", "sec", "secs", "seconds", "in seconds", "mm:ss", "hh:mm:ss", "h:mm:ss")


def _time_headings(*words: str) -> list[str]:
    return [f"{w} {kind} {unit}" for w in words for kind in ("", "time") for unit in _UNITS]


REQUIRED = {
    "video": (
        *("video id", "video name", "video file", "video path", "file name", "file", "path"),
        *("youtube id", "vid", "clip", "clip id", "clip name", "id", "name"),
    ),
    "start": _time_headings("start", "begin", "from", "in"),
    "end": _time_headings("end", "stop", "finish", "to", "out"),
    "sentence": ("caption", "description", "text", "sentences", "captions", "narration", "label"),
}
# A bare "duration" column is as often the event's as the video's, so it is not read.
OPTIONAL = {"video duration": _time_headings("video duration", "video length")}

_FILE_NAME = re.compile(
    r"(?:.*[/\\])?(.+)\.(?:mp4|m4v|mov|mkv|webm|avi|mpe?g|m2?ts|ts|flv|wmv|ogv|3gp|gif|np[yz])",
    re.IGNORECASE,
)
_CLOCK = re.compile(r"(?:(\d{1,4}):(?=[0-5]?\d:))?(\d{1,6}):([0-5]?\d(?:[.,]\d+)?)")
_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,2})?", re.IGNORECASE)
_EITHER_MARK = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")  # 1,234 is 1.234 or 1234
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,' \xa0\u202f])\d{3}(?!\1)(?:[.,]\d+)?")


def parse_spreadsheet(text: str, name: str) -> dict[str, tuple[float | None, list[Event]]]:
    """Each video's duration, if a column gives it, and its events in file order."""
    rows = parse_table(text, name, REQUIRED, OPTIONAL, is_data=_has_times)
    mark = _decimal_mark(row[column] for row in rows for column in ("start", "end"))
    videos: dict[str, tuple[float | None, list[Event]]] = {}
    files: dict[str, str] = {}
    for row in rows:
        place = f"{name}, line {row.line}"
        for column in REQUIRED:
            if not row[column]:
                raise AiemError(f"{place}: the {column} is empty")
        video = unicodedata.normalize("NFC", row["video"])
        if len(video) > 4096:
            raise AiemError(f"{place}: the video's name is longer than 4,096 characters")
        if file := _FILE_NAME.fullmatch(video):
            video = file[1]
            if files.setdefault(video, file[0]).casefold() != file[0].casefold():
                raise AiemError(f"{place}: {file[0]} and {files[video]} would share the id {video}")
        duration, events = videos.get(video, (None, []))
        if row["video duration"]:
            duration = _time(row, "video duration", mark, place)
        start, end = (_time(row, column, mark, place) for column in ("start", "end"))
        events.append(Event(start, end, row["sentence"]))
        videos[video] = duration, events
    warn_of_near_twins(videos, name)
    return videos


def folded(word: str) -> str:
    """Without the differences that typing brings: case, width, spaces and a final full stop."""
    return unicodedata.normalize("NFKC", word).casefold().strip().rstrip(".")


def warn_of_near_twins(ids: Iterable[str], name: str) -> None:
    seen: dict[str, str] = {}
    for id in ids:
        twin = seen.setdefault(folded(id), id)
        if twin != id:
            log.warning("%s: %r and %r are read as two different videos", name, twin, id)


def parse_seconds(text: str, decimal_mark: str | None = ".") -> float:
    """Seconds from `75.5`, `75,5 s`, `1:15.5` or `00:01:15,500`. Raises ValueError otherwise.

    `decimal_mark` settles `1,234` and `1.234`; with None, the first is refused.
    """
    if len(text) > 40:
        raise ValueError("is not a time")
    if clock := _CLOCK.fullmatch(text):
        whole, _, fraction = clock[3].replace(",", ".").partition(".")
        return float(f"{int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + int(whole)}.{fraction}")
    number = _without_unit(text)
    if _EITHER_MARK.fullmatch(number):
        if decimal_mark is None and "," in number:
            raise ValueError(
                f"may mean {number.replace(',', '.')} or {number.replace(',', '')} seconds; "
                "write one of those"
            )
        number = number.replace("." if decimal_mark == "," else ",", "")
    elif grouped := _GROUPED.fullmatch(number):
        number = number.replace(grouped[1], "")
    if not _NUMBER.fullmatch(number := number.replace(",", ".")):
        raise ValueError("is not a time; write seconds, mm:ss or hh:mm:ss")
    return float(number)


def _without_unit(text: str) -> str:
    return re.sub(r"\s?(?:s|secs?|seconds?)$", "", text, flags=re.IGNORECASE)


def _time(row: Row, column: str, mark: str | None, place: str) -> float:
    try:
        return parse_seconds(row[column], mark)
    except ValueError as error:
        raise AiemError(f"{place}: the {column} {row[column][:40]!r} {error}") from None


def _decimal_mark(times: Iterable[str]) -> str | None:
    """The one mark that the table's unambiguous times use, if there is one."""
    marks = {
        found[1]
        for time in map(_without_unit, times)
        if not _EITHER_MARK.fullmatch(time) and (found := re.search(r"([.,])\d+$", time))
    }
    return marks.pop() if len(marks) == 1 else None


def _has_times(cells: list[str]) -> bool:
    return all(re.fullmatch(r"[\d.,:]+", cell) for cell in cells[1:3])
