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


def windows(sound: Iterable[np.ndarray], most_frames: int) -> Iterator[Window]:
    """All of the sound but its pauses. A window is given out as soon as its end is known."""
    held, levels = Window(0.0, np.zeros((0, FRAME_SAMPLES), np.float32)), np.zeros(0)
    for block in _blocks(sound):
        held = Window(held.start, np.concatenate([held.frames, block]))
        levels = np.concatenate([levels, _levels(block)])
        while cut := _next_cut(levels, most_frames):
            frame, is_pause = cut
            if not is_pause:
                yield held.part(0, frame)
            held, levels = held.part(frame), levels[frame:]
    if len(levels) and np.ptp(levels) >= STEADY_DECIBELS:
        yield held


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


def _blocks(sound: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Frames [N, FRAME_SAMPLES] in blocks of one size, whatever the sizes of the pieces."""
    held = np.zeros(0, np.float32)
    for piece in sound:
        held = np.concatenate([held, piece], dtype=np.float32)
        while len(held) >= _BLOCK_SAMPLES:
            block, held = np.split(held, [_BLOCK_SAMPLES])
            yield block.reshape(-1, FRAME_SAMPLES)
    yield held[: len(held) - len(held) % FRAME_SAMPLES].reshape(-1, FRAME_SAMPLES)
