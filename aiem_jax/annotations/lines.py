"""Text with an event a line: Charades-STA, chapters, and what Whisper and `aiem caption` print.

Each line of Charades-STA is `ID START END##SENTENCE`.
"""

import re
from collections.abc import Iterator

from aiem_jax.annotations.clock import parse_seconds
from aiem_jax.annotations.records import Contents, Entry, by_file_name, contents, until_the_next
from aiem_jax.annotations.tables import lines_of
from aiem_jax.errors import AiemError
from aiem_jax.events import Event

_NUMBER, _CLOCK = r"-?\d{1,9}(?:\.\d{1,20})?", r"(?:\d{1,3}:(?=[0-5]?\d:))?\d{1,2}:[0-5]\d"
_CHARADES = re.compile(rf"(\S+)\s+({_NUMBER})\s+({_NUMBER})\s*##(.*)")
_TEXT = re.compile(rf"(?:\d{{4}}-\S+\s+)?({_CLOCK}\.\d)\s[-\u2013]\s+({_CLOCK}\.\d)(?:\s+(.*))?")
_CHAPTER = re.compile(rf"({_CLOCK})\s+(?![-\u2013]\s+\d+:\d)(.+)")
_WHISPER = re.compile(rf"\[({_CLOCK}\.\d{{3}})\s--?>\s({_CLOCK}\.\d{{3}})\]\s*(.*)")
_SPAN = re.compile(r"\d:\d\d\.\d+\W+\d+:\d\d")  # a line that has one is meant as an event


def read_lines(text: str, name: str, own_id: str) -> Contents | None:
    """None if the file does not start as one of these does. `own_id` is its video, by its name."""
    top = [*(line for _, line in numbered(text[:20_000])), "", ""]
    if _CHARADES.fullmatch(top[0]):
        rows = matches(text, name, _CHARADES, "ID START END##SENTENCE")
        entries = (Entry(m[1], [Event(float(m[2]), float(m[3]), m[4].strip())]) for m in rows)
        return contents("Charades-STA", name, entries)
    if any(map(_WHISPER.fullmatch, top[:5])):  # its first lines may name the language
        return contents("Whisper's printed text", name, [Entry(own_id, _printed(text, name))])
    if any(map(_TEXT.fullmatch, top[:2])):
        return by_file_name("aiem's text", name, _text(text, name, own_id))
    if _CHAPTER.fullmatch(top[0]) and re.match(
        r"[0:]+\s", top[0]
    ):  # and no title such as 9:30 walk
        marks = ((parse_seconds(m[1]), m[2]) for m in matches(text, name, _CHAPTER, "0:00 TITLE"))
        return contents("chapters", name, [Entry(own_id, until_the_next(marks))])
    return None


def numbered(text: str) -> Iterator[tuple[int, str]]:
    return ((n, line.strip()) for n, line in enumerate(lines_of(text), 1) if not line.isspace())


def matches(text: str, name: str, pattern: re.Pattern[str], form: str) -> Iterator[re.Match[str]]:
    for number, line in numbered(text):
        if not (match := pattern.fullmatch(line)):
            raise AiemError(f"{name}, line {number}: {line[:60]!r} is not {form}")
        yield match


def _event(row: re.Match[str]) -> Event:
    return Event(parse_seconds(row[1]), parse_seconds(row[2]), row[3] or "")


def _printed(text: str, name: str) -> Iterator[Event]:
    for number, line in numbered(text):
        if row := _WHISPER.fullmatch(line):
            yield _event(row)
        elif _SPAN.search(line):
            raise AiemError(f"{name}, line {number}: {line[:60]!r} is not [START --> END] SENTENCE")


def _text(text: str, name: str, own_id: str) -> Iterator[Entry]:
    """Where there are several videos, each one's name stands above its events."""
    video = own_id
    for number, line in numbered(text):
        if row := _TEXT.fullmatch(line):
            yield Entry(video, [_event(row)])
        elif re.match(r"\d+:\d", line) or _SPAN.search(line):
            raise AiemError(f"{name}, line {number}: {line[:60]!r} is not 0:01.5 - 0:04.0 SENTENCE")
        else:
            video = line
