"""SMPTE timecodes, and clocks that start later than zero, as an editor's sequences do.

`--columns fps=25`, or a table's `fps` column, gives the rate of frames and timecodes. Without it,
`--videos` gives the rate of timecodes, MicroDVD and `groundTruth` files. Premiere's durations often
show the rate too. A semicolon marks a drop-frame timecode.

Timecodes count from the video's own first timecode, if it has one. They count from `01:00:00:00` or
`10:00:00:00` if the first event is within five minutes of that. With `--videos`, timecodes and
subtitles also count from any whole hour that makes them fit. `--columns origin=14:20:00:00` gives
another start.
"""

import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

from aiem_jax.annotations.clock import parse_seconds
from aiem_jax.annotations.context import Context
from aiem_jax.errors import AiemError
from aiem_jax.events import Event

_TIMECODE = re.compile(r"(\d\d?)[:;]([0-5]\d)[:;]([0-5]\d)[:;](\d{1,3})")
_USUAL_RATES = (24, 25, 30, 48, 50, 60)
_HOUR = 3600
_USUAL_FIRST_HOURS = (1, 10)  # of a sequence
_EARLY_SECONDS = 300  # a first event this soon after such an hour shows that the clock began there
_NO_DRIFT_SECONDS = 300  # up to here, taking 29.97 frames a second for 30 moves no time by 0.3 s

log = logging.getLogger(__name__)


class Counting(NamedTuple):
    rate: float
    separator: str  # a semicolon for drop-frame counting, or a colon


def is_timecode(text: str) -> bool:
    return bool(_TIMECODE.fullmatch(text))


def timecode_seconds(text: str, rate: float) -> float:
    """Raises ValueError. A semicolon marks drop-frame counting."""
    frames, whole_rate = _frame_count(text, round(rate)), round(rate)
    is_ntsc = ";" in text or 0.01 < whole_rate - rate < 0.1  # such as 29.97 and 23.976
    return round(frames / (whole_rate / 1.001 if is_ntsc else rate), 6)


def _frame_count(text: str, whole_rate: int) -> int:
    if not (match := _TIMECODE.fullmatch(text)):
        raise ValueError("is not a timecode, as the other times are")
    hours, minutes, seconds, frames = map(int, match.groups())
    if frames >= whole_rate or (";" in text and whole_rate % 30):
        raise ValueError(f"is not a timecode at {whole_rate} frames a second; add --columns fps=N")
    minutes += 60 * hours
    # Drop-frame counting skips 2 numbers in 30 at the start of each minute, but for every tenth.
    skipped = whole_rate // 15 * (minutes - minutes // 10) if ";" in text else 0
    return (minutes * 60 + seconds) * whole_rate + frames - skipped


def timecode_rate(context: Context, video: str, rows: Sequence[Sequence[str]]) -> float:
    """The user's rate, or the video's, or the only one at which the durations add up.

    Each row has a start, an end, and a duration or "".
    """
    if context.fps:
        return context.fps
    fitting = [rate for rate in _USUAL_RATES if all(_adds_up(row, rate) for row in rows)]
    facts = context.videos.facts(video)
    if facts and facts.fps and (round(facts.fps) in fitting or len(fitting) != 1):
        return facts.fps
    if len(fitting) == 1 and all(duration for _, _, duration in rows):
        rate, times = fitting[0], [time for row in rows for time in row[:2]]
        latest = max(timecode_seconds(time, rate) for time in times) % _HOUR
        is_short = len({time[:2] for time in times}) == 1 and latest < _NO_DRIFT_SECONDS
        if is_short or rate % 25 == 0 or ";" in times[0]:
            return rate
    raise context.no_rate("has timecodes")


def _adds_up(row: Sequence[str], rate: int) -> bool:
    try:
        start, end, *duration = (_frame_count(time, rate) for time in row if time)
    except ValueError:
        return False
    return duration in ([], [end - start])


def from_video_start(
    context: Context, video: str, events: list[Event], counting: Counting | None = None
) -> list[Event]:
    """The events on the video's own clock. Timecodes have a `counting`, and subtitles none."""
    if not events or not (origin := _origin(context, video, events, counting)):
        return events
    log.info("%s: the video %s starts at %g s on this file's clock.", context.name, video, origin)
    return [Event(round(e.start - origin, 6), round(e.end - origin, 6), e.sentence) for e in events]


def _origin(context: Context, video: str, events: list[Event], counting: Counting | None) -> float:
    first, last = min(event.start for event in events), max(event.start for event in events)
    if given := context.chosen.get("origin"):
        origin = _seconds_at(given, counting)
        return origin if origin <= first else 0.0  # else it is meant for another file
    hours = int((first + 1) // _HOUR)  # drop-frame's hours come a little early
    facts = context.videos.facts(video) if counting or hours > 0 else None
    if facts and counting and facts.timecode and is_timecode(facts.timecode):
        own = _seconds_at(facts.timecode, counting)
        if 0 < own <= first and last < own + facts.duration:
            return own
    if not 0 < hours < 24 or (hour := _seconds_at(f"{hours:02}:00:00:00", counting)) > first:
        return 0.0
    if facts and last - hour < facts.duration <= first:
        return hour
    if counting and hours in _USUAL_FIRST_HOURS and first - hour <= _EARLY_SECONDS:
        return hour
    if counting is None or (facts and last < facts.duration):
        return 0.0
    raise AiemError(
        f"{context.name}: the timecodes of {video} begin in hour {hours}; give that of the video's "
        f"first frame, as in --columns origin={hours:02}:00:00:00"
    )


def _seconds_at(origin: str, counting: Counting | None) -> float:
    timecode = origin.replace(";", ":")
    try:
        if not is_timecode(timecode):
            return parse_seconds(origin)
        if counting is None:
            return parse_seconds(timecode.rpartition(":")[0])
        return timecode_seconds(timecode.replace(":", counting.separator), counting.rate)
    except ValueError as error:
        raise AiemError(f"the video's first time, {origin[:40]!r}, {error}") from None
