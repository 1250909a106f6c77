"""Text with an event a line: Charades-STA, ELAN's plain export, and `aiem caption`'s own text."""

import re
from collections.abc import Iterator

from aiem_jax.annotations.clock import parse_seconds
from aiem_jax.annotations.records import Contents, Entry, contents, until_the_next
from aiem_jax.annotations.spreadsheet import by_file_name
from aiem_jax.annotations.tables import lines_of
from aiem_jax.errors import AiemError, some_of
from aiem_jax.events import Event

_NUMBER, _CLOCK = r"-?\d{1,9}(?:\.\d{1,20})?", r"(?:\d{1,3}:)?\d{1,2}:[0-5]\d"
_CHARADES = re.compile(rf"(\S+)\s+({_NUMBER})\s+({_NUMBER})\s*##(.*)")
_TEXT = re.compile(rf"({_CLOCK}\.\d) - +({_CLOCK}\.\d)(?: +(.*))?")
_CHAPTER = re.compile(rf"({_CLOCK}) +(?!- +\d+:\d)(.+)")
# A tier and its participant; the begin, the end and the duration, each in up to three notations.
_ELAN_TIME = rf"\t({_CLOCK}\.\d{{3}})(?:\t{_NUMBER}){{0,2}}"
_ELAN = re.compile(
    rf"([^\t]+)\t[^\t]*{_ELAN_TIME}{_ELAN_TIME}(?:{_ELAN_TIME})?(?:\t([^\t]*)(?:\t([^\t]+\.eaf).*)?)?"
)


def read_lines(text: str, name: str, own_id: str) -> Contents | None:
    """None if the file does not start as one of these does. `own_id` is its video, by its name."""
    first, second, *_ = [*(line for _, line in _numbered(text[:20_000])), "", ""]
    if _CHARADES.fullmatch(first):
        rows = _matches(text, name, _CHARADES, "ID START END##SENTENCE")
        entries = ((m[1], None, [Event(float(m[2]), float(m[3]), m[4].strip())]) for m in rows)
        return contents("Charades-STA", name, entries)
    if _ELAN.fullmatch(first):
        return by_file_name("ELAN's export", name, _elan(text, name, own_id))
    if _TEXT.fullmatch(first) or _TEXT.fullmatch(second):
        return by_file_name("aiem's text", name, _text(text, name, own_id))
    if _CHAPTER.fullmatch(first) and re.match("[0:]+ ", first):  # and no title such as 9:30 walk
        marks = ((parse_seconds(m[1]), m[2]) for m in _matches(text, name, _CHAPTER, "0:00 TITLE"))
        return contents("chapters", name, [(own_id, None, until_the_next(marks))])
    return None


def _numbered(text: str) -> Iterator[tuple[int, str]]:
    return ((n, line.strip()) for n, line in enumerate(lines_of(text), 1) if not line.isspace())


def _matches(text: str, name: str, pattern: re.Pattern[str], form: str) -> Iterator[re.Match[str]]:
    for number, line in _numbered(text):
        if not (match := pattern.fullmatch(line)):
            raise AiemError(f"{name}, line {number}: {line[:60]!r} is not {form}")
        yield match


def _elan(text: str, name: str, own_id: str) -> Iterator[Entry]:
    tiers = {}
    for row in _matches(text, name, _ELAN, "a tier, a participant, times and an annotation"):
        tiers[row[1].strip()] = True
        event = Event(parse_seconds(row[2]), parse_seconds(row[3]), (row[5] or "").strip())
        yield row[6] or own_id, None, [event]
    if len(tiers) > 1:
        raise AiemError(f"{name} holds the tiers {some_of(tiers)}: export only the sentences' tier")


def _text(text: str, name: str, own_id: str) -> Iterator[Entry]:
    """Where there are several videos, each one's name stands above its events."""
    video = own_id
    for number, line in _numbered(text):
        if row := _TEXT.fullmatch(line):
            yield video, None, [Event(parse_seconds(row[1]), parse_seconds(row[2]), row[3] or "")]
        elif re.match(r"\d+:\d", line):
            raise AiemError(f"{name}, line {number}: {line[:60]!r} is not 0:01.5 - 0:04.0 SENTENCE")
        else:
            video = line
