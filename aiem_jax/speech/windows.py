"""Cuts sound into windows at its pauses, so that Whisper can hear each window on its own."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from aiem_jax.nn.whisper import SAMPLE_RATE, STATE_SAMPLES

FRAME_SAMPLES = STATE_SAMPLES
FRAME_RATE = SAMPLE_RATE // FRAME_SAMPLES
# A pause is a stretch whose level hardly changes: silence, but also hiss, hum or a held tone.
PAUSE_FRAMES = 2 * FRAME_RATE
STEADY_DECIBELS = 5.0
SILENT_DECIBELS = -85.0
MARGIN_FRAMES = 15  # of a pause stay with the window on each side
_BLOCK_SAMPLES = SAMPLE_RATE // 2
_BREATH_FRAMES = 10


class Window(NamedTuple):
    start: float  # seconds
    frames: np.ndarray  # float32 [N, FRAME_SAMPLES]

    @property
    def seconds(self) -> float:
        return len(self.frames) / FRAME_RATE

    def part(self, first: int, last: int | None = None) -> "Window":
        """By frame."""
        return Window(self.start + first / FRAME_RATE, self.frames[first:last])

    def between(self, start: float, end: float) -> "Window":
        """By the source's seconds."""
        return self.part(*(round((seconds - self.start) * FRAME_RATE) for seconds in (start, end)))


class Cutter:
    """Takes sound in pieces, and gives out all but its pauses."""

    def __init__(self, most_frames: int) -> None:
        self.most_frames = most_frames
        self.held = Window(0.0, np.zeros((0, FRAME_SAMPLES), np.float32))  # not yet given out
        self._levels = np.zeros(0)
        self._rest = np.zeros(0, np.float32)  # blocks have one size, whatever the pieces have

    def add(self, piece: np.ndarray) -> Iterator[Window]:
        """The windows whose end is now known."""
        self._rest = np.concatenate([self._rest, piece], dtype=np.float32)
        while len(self._rest) >= _BLOCK_SAMPLES:
            block, self._rest = np.split(self._rest, [_BLOCK_SAMPLES])
            yield from self._cut(block)

    def flush(self) -> Iterator[Window]:
        """What is held, when the sound has ended or stopped for now."""
        whole = len(self._rest) - len(self._rest) % FRAME_SAMPLES
        block, self._rest = np.split(self._rest, [whole])
        yield from self._cut(block)
        if len(self._levels) and np.ptp(self._levels) >= STEADY_DECIBELS:
            yield self.held
        self.held, self._levels = self.held.part(len(self._levels)), np.zeros(0)

    def _cut(self, block: np.ndarray) -> Iterator[Window]:
        frames = block.reshape(-1, FRAME_SAMPLES)
        self.held = Window(self.held.start, np.concatenate([self.held.frames, frames]))
        self._levels = np.concatenate([self._levels, _levels(frames)])
        while cut := _next_cut(self._levels, self.most_frames):
            frame, is_pause = cut
            if not is_pause:
                yield self.held.part(0, frame)
            self.held, self._levels = self.held.part(frame), self._levels[frame:]


def windows(sound: Iterable[np.ndarray], most_frames: int) -> Iterator[Window]:
    """All of the sound but its pauses. A window is given out as soon as its end is known."""
    cutter = Cutter(most_frames)
    for piece in sound:
        yield from cutter.add(piece)
    yield from cutter.flush()


def _next_cut(levels: np.ndarray, most_frames: int) -> tuple[int, bool] | None:
    """Where the first window or pause ends, and whether it is a pause. None if it may go on."""
    if len(levels) > PAUSE_FRAMES:
        pause_starts = np.ptp(sliding_window_view(levels, PAUSE_FRAMES), 1) < STEADY_DECIBELS
        if pause_starts.all():
            return len(levels) - PAUSE_FRAMES, True
        if pause_starts[0]:
            return int(pause_starts.argmin()) + PAUSE_FRAMES - 1 - MARGIN_FRAMES, True
        if pause_starts.any():
            return min(int(pause_starts.argmax()) + MARGIN_FRAMES, most_frames), False
    if len(levels) > most_frames:
        return _quietest(levels, most_frames // 2, most_frames), False
    return None


def halves(window: Window) -> list[Window]:
    """Cut at a quiet place near the middle."""
    length = len(window.frames)
    cut = _quietest(_levels(window.frames), length // 4, length * 3 // 4)
    return [window.part(0, cut), window.part(cut)]


def _quietest(levels: np.ndarray, first: int, last: int) -> int:
    """The frame in that range that is most likely between two words."""
    means = sliding_window_view(levels[first:last], _BREATH_FRAMES).mean(1)
    latest_best = len(means) - 1 - int(means[::-1].argmin())
    return first + latest_best + _BREATH_FRAMES // 2


def _levels(frames: np.ndarray) -> np.ndarray:
    """Decibels below full scale. Taking differences keeps a rumble from hiding speech."""
    power = np.square(np.diff(frames)).mean(1)
    return 10 * np.log10(np.maximum(power, 10 ** (SILENT_DECIBELS / 10)))
