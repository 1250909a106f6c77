"""The two time formats: which frames a segment holds, and what its time tokens mean.

In both, a segment's last frame sits at its end, an event belongs to the segment in which it ends,
and a larger bin is a later time.
"""

import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from aiem_jax.settings import Time

# These keep a time that sits on an edge on one side of it, whatever the rounding.
TOLERANCE = 1e-6  # of a bin or a segment
SAME_TIME = 2e-4  # seconds; no less than the video reader allows


class Limits(NamedTuple):
    """The bins that a segment's events may use, both edges included."""

    first_start: int
    first_end: int
    last_end: int


class VideoTime:
    """The paper's format: equal segments, and times rounded to the edges of equal bins."""

    def __init__(self, time: Time) -> None:
        self.segments = time.segments if time.online else 1  # that have a target
        self.frames = time.segments * time.frames_per_segment
        self.bins = time.bins + 1

    def frame_count(self, duration: float) -> int:
        return self.frames

    def frame_time(self, frame: int, duration: float) -> float:
        # The last frame is asked for a moment early, since nothing is on display at the very end.
        return min((frame + 1) * duration / self.frames, duration - min(1e-3, duration / 2))

    def frame_times(self, duration: float) -> Iterable[float]:
        return [self.frame_time(frame, duration) for frame in range(self.frames)]

    def segment_count(self, duration: float) -> int:
        return self.segments

    def segment_of(self, time: float, duration: float) -> int:
        return max(0, math.ceil(time / duration * self.segments - TOLERANCE) - 1)

    def _round(self, share: float) -> int:
        return math.floor(share * (self.bins - 1) + 0.5 + TOLERANCE)

    def limits(self, segment: int, duration: float) -> Limits:
        return Limits(0, *(self._round(edge / self.segments) for edge in (segment, segment + 1)))

    def encode(self, start: float, end: float, segment: int, duration: float) -> tuple[int, int]:
        last = min(self._round(end / duration), self.limits(segment, duration).last_end)
        return min(self._round(start / duration), last), last

    def decode(self, start: int, end: int, segment: int, duration: float) -> tuple[float, float]:
        step = duration / (self.bins - 1)
        widen = 0.5 if start == end else 0.0
        return max(0.0, (start - widen) * step), min(duration, (end + widen) * step)


class StreamTime:
    """Segments of fixed seconds, and times counted back from the current segment's end.

    Inside the window, a bin is the interval between two frames. Before it, bins grow geometrically
    up to the horizon. `duration` is infinite for as long as the end has not been seen.
    """

    def __init__(self, time: Time) -> None:
        self.per_segment = time.frames_per_segment
        self.step = time.frame_seconds
        fine = time.window_frames
        coarse = np.geomspace(fine, time.horizon_seconds / self.step, time.bins + 1)
        # [bins + 1], in frames back from the segment's end. No bin is narrower than a frame.
        self.edges = np.r_[:fine, np.maximum(coarse.round(), fine + np.arange(time.bins + 1))]
        self.bins = len(self.edges) - 1

    def frame_count(self, duration: float) -> int:
        return self.frame_of(duration)

    def frame_time(self, frame: int, duration: float) -> float:
        return (frame + 1) * self.step

    def frame_times(self, duration: float) -> Iterable[float]:
        frames = itertools.count() if duration == math.inf else range(self.frame_of(duration))
        return (self.frame_time(frame, duration) for frame in frames)

    def frame_of(self, time: float) -> int:
        """The first frame at or after a time: the first that shows what starts then."""
        return max(0, math.ceil((time - SAME_TIME) / self.step) - 1)

    def segment_count(self, duration: float) -> int:
        return self.segment_of(duration, duration) + 1

    def segment_of(self, time: float, duration: float) -> int:
        return self.frame_of(time) // self.per_segment

    def _bin(self, frame: int, segment: int) -> int:
        back = (segment + 1) * self.per_segment - 1 - frame
        return max(0, self.bins - int(np.searchsorted(self.edges, back, side="right")))

    def _interval(self, index: int, segment: int) -> tuple[float, float]:
        now = (segment + 1) * self.per_segment
        far, near = self.edges[self.bins - index], self.edges[self.bins - index - 1]
        return max(0.0, float(now - far) * self.step), float(now - near) * self.step

    def limits(self, segment: int, duration: float) -> Limits:
        last = (segment + 1) * self.per_segment - 1
        if duration != math.inf:
            last = min(last, self.frame_of(duration))
        return Limits(self._bin(0, segment), self.bins - self.per_segment, self._bin(last, segment))

    def encode(self, start: float, end: float, segment: int, duration: float) -> tuple[int, int]:
        return self._bin(self.frame_of(start), segment), self._bin(self.frame_of(end), segment)

    def decode(self, start: int, end: int, segment: int, duration: float) -> tuple[float, float]:
        first, last = self._interval(start, segment), self._interval(end, segment)
        # A bin stands for its middle, except that the video's own edges are known exactly.
        opens = first[0] if first[0] == 0 or start == end else sum(first) / 2
        if last[1] >= duration - SAME_TIME:
            return opens, duration
        return opens, last[1] if start == end else sum(last) / 2


TimeFormat = VideoTime | StreamTime


def time_format(time: Time) -> TimeFormat:
    return StreamTime(time) if time.format == "stream" else VideoTime(time)
