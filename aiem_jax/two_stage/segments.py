"""A video as segments, each with a row in every feature set (section 3.1)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from aiem_jax.settings import Time

ISOLATED = ("basic", "object")  # the sets that come from outside; the others are learned from them
INSTANT = 1e-3  # seconds; what an event of no length is taken to last


@dataclass(frozen=True, eq=False)
class Segments:
    edges: np.ndarray  # [T + 1] seconds, from 0 to the duration
    sets: Mapping[str, np.ndarray]  # float16 [T, width]
    _rows: dict[tuple[str, ...], np.ndarray] = field(default_factory=dict, init=False)

    @property
    def count(self) -> int:
        return len(self.edges) - 1

    @property
    def duration(self) -> float:
        return float(self.edges[-1])

    def adding(self, sets: Mapping[str, np.ndarray]) -> "Segments":
        return Segments(self.edges, {**self.sets, **sets})

    def rows(self, names: tuple[str, ...] = ISOLATED) -> np.ndarray:
        """float32 [T, D]: sets side by side, each with a root mean square of 1 in every row."""
        if names not in self._rows:
            parts = [self.sets[name].astype(np.float32) for name in names if self.sets[name].size]
            scaled = [x / np.sqrt(np.square(x).mean(1, keepdims=True) + 1e-12) for x in parts]
            self._rows[names] = np.concatenate(scaled, 1)
        return self._rows[names]

    def overlaps(self, spans: ArrayLike) -> np.ndarray:
        """[N, T]: the seconds of each segment that lie in each span [N, 2]."""
        starts, ends = np.reshape(spans, (-1, 2, 1)).swapaxes(0, 1)
        return np.maximum(0, np.minimum(ends, self.edges[1:]) - np.maximum(starts, self.edges[:-1]))

    def spread(self, span: Sequence[float], count: int) -> np.ndarray:
        """[count]: the segments at evenly spaced moments of a span."""
        moments = span[0] + (np.arange(count) + 0.5) / count * (span[1] - span[0])
        return np.searchsorted(self.edges[1:-1], moments)

    def places(self, spans: ArrayLike) -> np.ndarray:
        """float32 [N, 4]: start, end and length as shares of the video, and the log of seconds."""
        starts, ends = np.reshape(spans, (-1, 2)).T
        shares = np.stack([starts, ends, ends - starts], 1) / self.duration
        return np.c_[4 * shares - 2, np.log1p(ends - starts) - 2].astype(np.float32)


def cut(
    pooled: np.ndarray, duration: float, time: Time, is_object: np.ndarray, from_features: bool
) -> Segments:
    """From stored rows [frames, D]. A long video gets longer segments, so at most time.segments."""
    if not len(pooled):  # shorter than one frame interval
        pooled = np.zeros((1, len(is_object)), np.float16)
    frames = len(pooled)
    count = min(math.ceil(frames / time.frames_per_segment), time.segments)
    firsts = np.arange(count) * time.frames_per_segment
    if frames > count * time.frames_per_segment:
        firsts = np.arange(count) * frames // count
    sums = np.add.reduceat(pooled.astype(np.float32), firsts)
    means = (sums / np.diff(firsts, append=frames)[:, None]).astype(np.float16)
    # A row of features covers an equal share of the video. A frame shows the moment that ends its
    # interval, so an edge lies halfway between two frames.
    inner = firsts[1:] * duration / frames
    if not from_features:
        inner = (firsts[1:] + 0.5) * time.frame_seconds
    sets = {"basic": means[:, ~is_object], "object": means[:, is_object]}
    return Segments(np.r_[0, inner, max(duration, INSTANT)], sets)


def mean_of(weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """[N, T] x [T, D] -> [N, D]; zeros where all weights are."""
    return (weights / np.maximum(weights.sum(1, keepdims=True), 1e-9)).astype(np.float32) @ rows


def padded(array: np.ndarray, length: int, value: float = 0) -> np.ndarray:
    """With more rows at its end."""
    longer = np.full((length, *array.shape[1:]), value, array.dtype)
    longer[: len(array)] = array
    return longer
