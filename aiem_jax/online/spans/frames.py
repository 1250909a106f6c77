"""From a video's stored embeddings to what the span networks read, and from frames to seconds.

Every statistic comes from the training videos, or from the video's own past.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from aiem_jax.online.reducer import Array, Projection
from aiem_jax.online.retrieval.topics import Topics
from aiem_jax.online.trunk import Frames, delayed

BACKGROUND_PRIOR = 5  # frames of zeros, so that a video's first frames are not their own background


class Frozen(NamedTuple):
    """What the span networks read and never change."""

    projection: Projection
    topics: Topics | None
    language_model: Array = None  # the decoder's pretrained weights, where only adapters learn


def frames_of(
    frozen: Frozen,
    pooled: jax.Array,
    valid: jax.Array,
    folds: jax.Array,
    window: int,
    sharpness: float,
) -> Frames:
    """pooled [B, T, E], valid [B, T], and the fold [B] whose topics serve each video."""
    features = frozen.projection(pooled.astype(jnp.float32)) * valid[..., None]
    if frozen.topics is None:
        return Frames(features, None, valid)
    sums = jnp.cumsum(jnp.concatenate([features, valid[..., None]], -1), 1)
    recent = sums - delayed(sums, window)
    background = recent[..., :-1] / (recent[..., -1:] + BACKGROUND_PRIOR)
    return Frames(features, frozen.topics(features, background, folds, sharpness), valid)


def summary(pooled: np.ndarray, length: int, projection: Projection, window: int) -> np.ndarray:
    """[3, P] of the span of the last `length` frames: its mean, its trend, and its background.

    The background is the mean of the last `window` frames: the place, the people and the camera.
    """
    span, recent = pooled[-length:], pooled[-window:]
    parts = span, span[: (len(span) + 1) // 2], span[len(span) // 2 :], recent
    mean, early, late, usual = projection(np.stack([part.mean(0, np.float32) for part in parts]))
    return np.stack([mean, late - early, usual * len(recent) / (len(recent) + BACKGROUND_PRIOR)])


def spread_frames(first: Array, after: Array, count: int) -> np.ndarray:
    """int [..., count]: the middle frames of so many equal parts of each span."""
    first, after = np.asarray(first)[..., None], np.asarray(after)[..., None]
    return (first + (after - first) * (np.arange(count) + 0.5) / max(count, 1)).astype(int)


def edge_seconds(
    edges: Array, count: int, duration: float, step: float, from_features: bool
) -> np.ndarray:
    """The seconds at which these frames' stretches of the video begin. Edge `count` is its end.

    A row of features covers an equal share of the video. A frame shows the moment that ends its
    interval, so an edge lies halfway between two frames. A stream that goes on has no end yet, and
    its `duration` is infinite.
    """
    inner = (edges + 0.5) * step
    if from_features:
        inner = edges * duration / count if duration < np.inf else edges * step
    return np.where((edges == count) & (duration < np.inf), duration, inner * (edges > 0))


def frame_edges(count: int, duration: float, step: float, from_features: bool) -> np.ndarray:
    """[count + 1]: all of a video's `edge_seconds`."""
    return edge_seconds(np.arange(count + 1), count, duration, step, from_features)


def frames_within(spans: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """int [spans, 2]: the first frame of each span of seconds, and the one after its last.

    `edges` are the video's `frame_edges`. Each span gets at least one frame.
    """
    first, after = np.searchsorted((edges[1:] + edges[:-1]) / 2, spans).T
    first = np.minimum(first, len(edges) - 2)
    return np.c_[first, np.maximum(after, first + 1)]
