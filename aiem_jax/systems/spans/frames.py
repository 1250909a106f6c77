"""From a video's stored rows to what the networks read.

Every statistic comes from the training videos, or from the video's own past.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from aiem_jax.phrases.retrieval import normalize
from aiem_jax.systems.spans.finder import Frames, delayed

Array = Any  # NumPy's on the host, JAX's on the devices
FEATURE_WIDTH, TOPIC_WIDTH = 384, 64
BACKGROUND_PRIOR = 5  # frames of zeros, so that a video's first frames are not their own background
TOPIC_SHARPNESS = 25


class Projection(NamedTuple):
    """Centres and scales the rows, and keeps their main directions, half whitened."""

    mean: Array  # [E]
    basis: Array  # [E, P]

    @classmethod
    def fit(cls, rows: np.ndarray, width: int = FEATURE_WIDTH) -> "Projection":
        mean, spread = rows.mean(0), rows.std(0)
        spread = np.maximum(spread, 0.05 * spread.mean() + 1e-12)  # or a rare unit would shout
        variances, directions = main_directions((rows - mean) / spread, width)
        return cls(mean, half_whitened(variances, directions) / spread[:, None])

    def __call__(self, rows: Array) -> Array:
        return (rows - self.mean) @ self.basis


class Topics(NamedTuple):
    """Frequent training sentences, which each frame is compared with. The first axis is by fold."""

    background: Array  # []: the share of the background that is taken from a frame
    centre: Array  # [folds, P]
    whiten: Array  # [folds, P, P]
    keys: Array  # [folds, C, P]: unit rows, or zeros for a sentence that the fold has not seen
    meanings: Array  # [C, Q]


def main_directions(rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The largest variances [count] of centred rows [N, E], and their directions [E, count]."""
    span = np.eye(rows.shape[1], dtype=np.float32)[:, : 4 * count]
    if rows.shape[1] > 4 * count:  # subspace iteration, since all of a wide basis is dear
        span = np.random.default_rng(0).normal(size=(rows.shape[1], 2 * count)).astype(np.float32)
        for _ in range(2):
            span = np.linalg.qr(rows.T @ (rows @ span))[0]
    reduced = rows @ span
    variances, directions = np.linalg.eigh(reduced.T @ reduced / len(rows))
    directions = span @ directions[:, ::-1][:, :count]
    # A direction's sign is arbitrary, and every host must choose the same.
    return variances[::-1][:count].clip(0), directions * np.where(
        directions.sum(0) < 0, -1, 1
    ).astype(np.float32)


def half_whitened(variances: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Scaled so that the results have a mean square of about 1."""
    deviations = np.sqrt(variances + 1e-3 * variances.mean() + 1e-12)
    return (directions / np.sqrt(deviations * deviations.mean())).astype(np.float32)


def frames_of(
    rows: jax.Array,
    valid: jax.Array,
    folds: jax.Array,
    projection: Projection,
    topics: Topics | None,
    window: int,
) -> Frames:
    """rows [B, T, E], valid [B, T], and the fold [B] whose topics serve each video."""
    features = projection(rows.astype(jnp.float32)) * valid[..., None]
    if topics is None:
        return Frames(features, None, valid)
    sums = jnp.cumsum(jnp.concatenate([features, valid[..., None]], -1), 1)
    recent = sums - delayed(sums, window)
    background = recent[..., :-1] / (recent[..., -1:] + BACKGROUND_PRIOR)
    queries = features - topics.background * background - topics.centre[folds][:, None]
    keys = topics.keys[folds]
    cosines = jnp.einsum("btp,bcp->btc", normalize(queries @ topics.whiten[folds]), keys)
    logits = jnp.where(keys.any(-1)[:, None], TOPIC_SHARPNESS * cosines, -1e9)
    return Frames(features, jax.nn.softmax(logits) @ topics.meanings, valid)


def summary(rows: np.ndarray, length: int, projection: Projection, window: int) -> np.ndarray:
    """[3, P] of the span of the last `length` rows: its mean, its trend, and its background.

    The background is the mean of the last `window` rows: the place, the people and the camera.
    """
    span, recent = rows[-length:], rows[-window:]
    parts = span, span[: (len(span) + 1) // 2], span[len(span) // 2 :], recent
    mean, early, late, usual = projection(np.stack([part.mean(0, np.float32) for part in parts]))
    return np.stack([mean, late - early, usual * len(recent) / (len(recent) + BACKGROUND_PRIOR)])


def edge_seconds(
    edges: Array, count: int, duration: float, step: float, from_features: bool
) -> np.ndarray:
    """The seconds at which these frames' stretches of the video begin. Edge `count` is its end.

    A row of features covers an equal share of the video. A frame shows the moment that ends its
    interval, so an edge lies halfway between two frames. A stream that goes on has no end yet, and
    its `duration` is infinite.
    """
    inner = edges * duration / count if from_features else (edges + 0.5) * step
    return np.where((edges == count) & (duration < np.inf), duration, inner * (edges > 0))


def frame_edges(count: int, duration: float, step: float, from_features: bool) -> np.ndarray:
    """[count + 1]: all of a video's `edge_seconds`."""
    return edge_seconds(np.arange(count + 1), count, duration, step, from_features)
