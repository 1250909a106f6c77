"""Watches a video at two rates: a costly embedding each second, and cheap thumbnails between."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from aiem_jax.media.video import Video

LOOK_SECONDS = 1.0
GLIMPSES_PER_LOOK = 8
_THUMBNAIL = 14  # cells a side


@dataclass(frozen=True, eq=False)
class Look:
    time: float
    embedding: np.ndarray  # [E], unit
    since: float  # when the picture changed most after the look before: where an event would start


def thumbnail(picture: np.ndarray) -> np.ndarray:
    """uint8 [size, size, 3] -> each cell's mean color, in 0..1."""
    cell = len(picture) // _THUMBNAIL
    side = cell * _THUMBNAIL
    rows = picture[:side, :side].reshape(_THUMBNAIL, cell, -1).mean(1, dtype=np.float32)
    return rows.reshape(_THUMBNAIL, _THUMBNAIL, cell, 3).mean(2) / 255


def looks(video: Video, embed: Callable[[np.ndarray], np.ndarray], size: int) -> Iterator[Look]:
    """`embed` takes uint8 [N, size, size, 3] to unit rows."""
    step = LOOK_SECONDS / GLIMPSES_PER_LOOK
    before = None
    sharpest = 0.0, 0.0  # the largest change since the last look, and its time
    for index, picture in enumerate(video.frames((n * step for n in itertools.count()), size)):
        time, now = index * step, thumbnail(picture)
        if before is not None:
            sharpest = max(sharpest, (float(np.abs(now - before).mean()), time))
        before = now
        if index % GLIMPSES_PER_LOOK == 0:
            yield Look(time, embed(picture[None])[0], sharpest[1])
            sharpest = 0.0, time
