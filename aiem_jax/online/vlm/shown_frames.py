"""Which frames of a span the writer is shown.

They are the roundest numbers near the middle of each part of the span. So a span whose edges move
a little keeps its frames, and a live stream needs to keep only a few of its older ones.
"""

import numpy as np


def roundness(frame: int) -> int:
    """The largest power of two that divides its number, counted from 1."""
    return (frame + 1) & -(frame + 1)


def shown_frames(span: range, count: int) -> list[int]:
    """One from the middle half of each of `count` equal parts. A short span repeats some."""
    parts = (span[len(span) * n // count :][: max(1, len(span) // count)] for n in range(count))
    return [max(part[len(part) // 4 :][: (len(part) + 1) // 2], key=roundness) for part in parts]


class RecentFrames:
    """The pictures of a stream that a span may still be shown by: fewer, the older they are."""

    def __init__(self, count: int, longest: int, wait: int) -> None:
        """A span has at most `longest` frames, and is chosen at most `wait` frames after it."""
        self.count, self.longest, self.wait = count, longest, wait
        self.pictures: dict[int, np.ndarray] = {}
        self.now = 0

    def add(self, picture: np.ndarray) -> None:
        self.pictures[self.now] = picture
        self.now += 1
        self.pictures = {n: own for n, own in self.pictures.items() if self._may_be_shown(n)}

    def _may_be_shown(self, frame: int) -> bool:
        # The middle half of a part of 4 x r frames holds a frame that is rounder than r.
        longest = min(self.longest, 4 * roundness(frame) * self.count)
        return self.now - frame <= longest + self.wait
