"""Finds what moves, and the cuts, in thumbnails of a video. No model is needed for it."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from aiem_jax.media.sources import naming_errors
from aiem_jax.media.video import Video

RATE = 8  # frames a second
LONGEST_SIDE = 768  # pixels
CELLS = 96  # a side of a thumbnail
REACH = 1.0  # seconds; a frame is compared with the ones this far before and after it
CONTRAST = 0.04, 0.1  # of the full range: the least change that counts, without noise and with
LEAST_CUT = 0.15  # the share of the picture that changes color at a cut
CUT_RATIO = 2.0  # a cut changes this much more than any of the steps around it
CUT_STEPS = 4  # on each side


@dataclass(frozen=True, eq=False)
class Frame:
    time: float
    until: float  # the time of the next frame
    picture: np.ndarray  # uint8 [H, W, 3]
    thumbnail: np.ndarray  # uint8 [CELLS, CELLS, 3]
    moving: np.ndarray  # bool [CELLS, CELLS]
    sharpness: float
    cut: bool  # it is the first of a new shot


class _Thumbnail(NamedTuple):
    time: float
    picture: np.ndarray
    small: np.ndarray  # uint8 [CELLS, CELLS, 3]
    cells: np.ndarray  # the same as [3, CELLS, CELLS], in 0..1
    low: np.ndarray  # the least of each cell and its neighbours
    high: np.ndarray
    colors: np.ndarray  # [64], the share of the picture in each
    step: float  # the share that changed color since the frame before
    after: float  # seconds since the frame before


def pictures(video: Video) -> Iterator[tuple[float, np.ndarray]]:
    """Times and pictures in their own shape. A frame that stays on display comes once."""
    shown = None
    for frame, display in video.on_display(index / RATE for index in itertools.count()):
        if frame is not shown:
            shown = frame
            with naming_errors(video.name):
                picture = display.picture(frame, shrunk(display.shape(frame), LONGEST_SIDE))
            yield video.position, picture


def shrunk(shape: Sequence[int], longest: int) -> tuple[int, int]:
    """A height and a width in the same ratio, of which neither is over `longest`."""
    scale = min(1, longest / max(shape[:2]))
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))


def track(timed: Iterable[tuple[float, np.ndarray]]) -> Iterator[Frame]:
    """Each frame, once the one `REACH` after it is in."""
    past: deque[_Thumbnail] = deque()  # of this shot
    ahead: deque[_Thumbnail] = deque()
    steps: deque[float] = deque(maxlen=CUT_STEPS)

    def advance() -> Frame:
        now = ahead.popleft()
        around = [*steps, *(later.step for later in itertools.islice(ahead, CUT_STEPS))]
        if cut := now.step > max(LEAST_CUT, CUT_RATIO * max(around, default=0)):
            past.clear()
        while len(past) > 1 and past[1].time <= now.time - REACH:
            past.popleft()
        # What differs from both sides is where it is now. A light that was switched on, or the
        # place that something has left, differs from one side only.
        moving = _changed(now, past[0] if past else now) & _changed(now, (ahead or [now])[-1])
        # The last frame is taken to last as long as the one before it.
        until = ahead[0].time if ahead else now.time + max(now.after, 1 / RATE)
        past.append(now)
        steps.append(now.step)
        sharpness = sum(float(np.square(np.diff(now.cells, axis=axis)).mean()) for axis in (1, 2))
        return Frame(now.time, until, now.picture, now.small, moving, sharpness, cut)

    for time, picture in timed:
        ahead.append(_thumbnail(time, picture, ahead[-1] if ahead else None))
        while time >= ahead[0].time + REACH:
            yield advance()
    while ahead:
        yield advance()


def _thumbnail(time: float, picture: np.ndarray, before: _Thumbnail | None) -> _Thumbnail:
    small = np.asarray(Image.fromarray(picture).resize((CELLS, CELLS), Image.Resampling.BOX))
    cells = np.ascontiguousarray(small.transpose(2, 0, 1), np.float32) / 255
    padded = np.pad(cells, ((0, 0), (1, 1), (1, 1)), "edge")
    around = [padded[:, y : y + CELLS, x : x + CELLS] for y in range(3) for x in range(3)]
    colors = np.bincount((small // 64 @ np.array([16, 4, 1])).ravel(), minlength=64) / CELLS**2
    step = 0.0
    if before:  # colors alone would take a wall that crosses from one bin to the next for a cut
        step = min(
            np.abs(colors - before.colors).sum() / 2, 3 * np.abs(cells - before.cells).mean()
        )
    low, high, after = np.min(around, 0), np.max(around, 0), time - before.time if before else 0
    return _Thumbnail(time, picture, small, cells, low, high, colors, float(step), after)


def _gain(cells: np.ndarray, other: np.ndarray) -> np.ndarray:
    """[3, 1, 1]: how much brighter most of the picture is, through flicker or exposure."""
    ratios = (cells[:, ::4, ::4] + 0.02) / (other[:, ::4, ::4] + 0.02)
    return np.median(ratios, (1, 2), keepdims=True)


def _changed(now: _Thumbnail, other: _Thumbnail) -> np.ndarray:
    """Cells unlike all around their place in `other`, which allows for shake and for noise."""
    gain = _gain(now.cells, other.cells)
    noise = np.median(np.abs(now.cells - gain * other.cells)[:, ::4, ::4])
    excess = np.maximum(now.cells - gain * other.high, gain * other.low - now.cells)
    return excess.max(0) > np.clip(2.5 * noise, *CONTRAST)
