"""Sums up each second of a video: whether anything happens in it, and its best picture."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from aiem_jax.zero_shot.motion import CELLS, Frame
from aiem_jax.zero_shot.screens import is_screen

LOOK_SECONDS = 1.0
LEAST_MOVING = 12  # cells, or about a thousandth of the picture
LEAST_STIRRING = 2  # cells that are enough where something large last moved
TRAIL_SECONDS = 3
PLENTY_MOVING = 0.05  # of the picture; past this a frame is chosen by its sharpness alone


@dataclass(frozen=True, eq=False)
class Look:
    start: float
    end: float
    cut: bool  # it opens a shot
    active: tuple[float, float] | None  # from its first movement to its last
    stirring: bool  # all its movement is slight
    picture: np.ndarray  # uint8 [H, W, 3]
    thumbnails: np.ndarray  # of all its frames: uint8 [frames, CELLS, CELLS, 3]
    motion: float  # the mean share of the picture that moves
    screen: bool  # it shows a slide or a computer's screen


def looks(frames: Iterable[Frame]) -> Iterator[Look]:
    """Slight movement counts only where something large last moved. So a person who sits down
    and types goes on, and a clock in the corner does not."""
    trail: deque[np.ndarray] = deque(maxlen=TRAIL_SECONDS)
    screen = False
    for second in _seconds(frames):
        masks = np.array([frame.moving for frame in second])
        areas = masks.sum((1, 2))
        best = max(second, key=lambda f: min(f.moving.mean(), PLENTY_MOVING) * f.sharpness)
        enough = min(3, len(second))  # frames; one or two may be a flash or a damaged frame
        if second[0].cut:
            trail.clear()
        active = areas >= LEAST_MOVING
        if stirring := active.sum() < enough:
            active = (masks & np.any(trail, 0)).sum((1, 2)) >= LEAST_STIRRING
        elif (large := _large(best.moving)).any():
            trail.append(ndimage.binary_dilation(large, iterations=CELLS // 10))
        moved = [frame for frame, moves in zip(second, active, strict=True) if moves]
        yield Look(
            second[0].time,
            second[-1].until,
            second[0].cut,
            (moved[0].time, moved[-1].until) if len(moved) >= min(2, enough) else None,
            bool(stirring),
            best.picture,
            np.array([frame.thumbnail for frame in second]),
            float(masks.mean()),
            screen := is_screen(best.picture, was=screen),
        )


def _seconds(frames: Iterable[Frame]) -> Iterator[list[Frame]]:
    second: list[Frame] = []
    for frame in frames:
        if frame.cut and second:
            yield second
            second = []
        second.append(frame)
        if frame.until >= second[0].time + LOOK_SECONDS:
            yield second
            second = []
    if second:
        yield second


def _large(moving: np.ndarray) -> np.ndarray:
    """The moving cells that are part of a patch of `LEAST_MOVING`."""
    patches, _ = ndimage.label(moving, np.ones((3, 3)))
    return moving & (np.bincount(patches.ravel())[patches] >= LEAST_MOVING)
