"""Times as people type them."""

import re
from collections.abc import Iterable

_PLAIN = re.compile(r"\d{1,9}(?:\.(?:\d{1,2}|\d{4,20}))?")  # nearly all, and never ambiguous
_CLOCK = re.compile(r"(?:(\d{1,4}):(?=[0-5]?\d:))?(\d{1,6}):([0-5]?\d(?:[.,]\d+)?)")
_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,2})?", re.IGNORECASE)
_EITHER_MARK = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")  # 1,234 is 1.234 or 1234
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,' \xa0\u202f])\d{3}(?:\1\d{3})*(?!\1)(?:[.,]\d+)?")


def parse_seconds(text: str, decimal_mark: str | None = ".") -> float:
    """Seconds from `75.5`, `75,5 s`, `1:15.5` or `00:01:15,500`. Raises ValueError otherwise.

    `decimal_mark` settles `1,234` and `1.234`; with None, the first is refused.
    """
    if _PLAIN.fullmatch(text):
        return float(text)
    if len(text) > 40:
        raise ValueError("is not a time")
    if clock := _CLOCK.fullmatch(text):
        whole, _, fraction = clock[3].replace(",", ".").partition(".")
        return float(f"{int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + int(whole)}.{fraction}")
    if decimal_mark != "," and "." in text and _EITHER_MARK.fullmatch(text):
        return float(text)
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


def decimal_mark_of(times: Iterable[str]) -> str | None:
    """The one mark that the table's unambiguous times use, if there is one."""
    marks = {
        found[1]
        for time in map(_without_unit, times)
        if not _EITHER_MARK.fullmatch(time) and (found := re.search(r"([.,])\d+$", time))
    }
    return marks.pop() if len(marks) == 1 else None


def has_minutes_as_hours(times: Iterable[str]) -> bool:
    """Whether a spreadsheet took times that were typed as mm:ss, from 24:00 on, for hours.

    It keeps a typed 23:10 as it is, and shows 25:30 as 25:30:00.
    """
    clocks = [clock for clock in map(_CLOCK.fullmatch, times) if clock]
    others = [clock for clock in clocks if as_typed(clock[0]) == clock[0]]
    hours = [int(clock[1]) for clock in others if clock[1]]
    has_minutes = len(hours) < len(others)
    return len(others) < len(clocks) and (not hours or (has_minutes and max(hours) < 12))


def as_typed(time: str) -> str:
    """25:30 for 25:30:00."""
    late = re.fullmatch(r"((\d{2,4}):[0-5]\d):00(?:[.,]0+)?", time)
    return late[1] if late and int(late[2]) >= 24 else time


def is_time(text: str) -> bool:
    try:
        parse_seconds(text.strip())
    except ValueError:
        return False
    return True
