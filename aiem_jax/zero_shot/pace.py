"""Keeps up with a live source, by showing the writer fewer frames."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

FRAMES = 4  # a span
LAG_A_FRAME = 2.0  # seconds of lag for which one frame is given up


class Pace:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._lag, self._position = clock, 0.0, 0.0

    def frames(self, position: float) -> int:
        """How many to show next. The video that was read up to `position` makes up for lag."""
        self._lag = max(0, self._lag - (position - self._position))
        self._position = position
        return max(1, FRAMES - int(self._lag // LAG_A_FRAME))

    @contextmanager
    def working(self) -> Iterator[None]:
        began = self._clock()
        yield
        self._lag += self._clock() - began
