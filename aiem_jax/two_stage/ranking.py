"""The proposal ranking model over sliding windows, and its best candidates (section 3.2).

Every window of up to 16 segments is scored, and longer windows are scored at growing strides. An
MLP reads a window's inside, edges, surroundings and place. Overlaps above 0.8 are suppressed, and
the best 80 windows that remain are the candidates.
"""

import functools
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from optax import sigmoid_binary_cross_entropy

from aiem_jax.events import nms
from aiem_jax.nn.layers import Dense, dropout
from aiem_jax.two_stage.layers import Loss

FINE = 16  # shorter windows come in every length and place; the stride then doubles with the length
LAGS = (-2, -1, 1, 2)


@functools.cache
def sliding_windows(count: int) -> np.ndarray:
    """int32 [W, 2]: the first segment and the one after the last. W is under 40 x `count`."""
    found, length = set(), 1
    while length < 2 * count:
        stride = 1 << (length // FINE).bit_length()
        last = max(0, count - length)
        found |= {(at, min(at + length, count)) for at in [*range(0, last, stride), last]}
        length += stride
    return np.array(sorted(found), np.int32)


class Ranker(nn.Module):
    """Scores a window by what is inside it, around it and at its edges, and by its place."""

    width: int
    dropout: float

    @nn.compact
    def __call__(
        self, rows: jax.Array, windows: jax.Array, places: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """rows [B, T, D], zero past the end; windows [B, W, 2]; places [B, W, 4].

        Gives logits [B, W], and the features [B, W, H] that they were read from.
        """
        content = Dense(self.width, name="content")(dropout(self, rows, self.dropout))
        states = jax.nn.relu(content + Dense(self.width, name="change")(4 * _cosines(rows) - 2))
        present = (rows != 0).any(-1)[:, None, None]
        pooled = jnp.einsum(
            "bwpt,bth->bwph",
            _regions(windows, rows.shape[1]) * present,
            states,
            precision="highest",
        )
        hidden = Dense(self.width, name="regions")(pooled.reshape(*windows.shape[:2], -1))
        hidden = jax.nn.relu(hidden + Dense(self.width, name="place")(places))
        hidden = jax.nn.relu(Dense(self.width, name="hidden")(hidden))
        return Dense(1, ("embed", None), name="score")(hidden)[..., 0], hidden

    def loss(
        self, rows: jax.Array, windows: jax.Array, places: jax.Array, targets: jax.Array
    ) -> Loss:
        losses = sigmoid_binary_cross_entropy(self(rows, windows, places)[0], targets)
        return losses.sum(), jnp.float32(losses.size)


def _cosines(rows: jax.Array) -> jax.Array:
    """[B, T, lags]: of each segment with its neighbours; 0 where there is none."""
    unit = rows * jax.lax.rsqrt(jnp.square(rows).sum(-1, keepdims=True) + 1e-12)
    reach, length = max(LAGS), rows.shape[1]
    wide = jnp.pad(unit, [(0, 0), (reach, reach), (0, 0)])
    return jnp.stack([(unit * wide[:, reach + lag :][:, :length]).sum(-1) for lag in LAGS], -1)


def _regions(windows: jax.Array, length: int) -> jax.Array:
    """[B, W, regions, T]: the weights that pool each region of each window."""
    start, end = windows[..., 0], windows[..., 1]
    half = (end - start + 1) // 2
    firsts = [start + 1, start, start - half, end, start - 1, start, end - 1, end]
    afters = [end - 1, end, start, end + half, start, start + 1, end, end + 1]
    first, after = jnp.stack(firsts, -1)[..., None], jnp.stack(afters, -1)[..., None]
    # The interior is divided by the root of its length, so that one cut in it still shows.
    power = jnp.array([0.5] + [1.0] * (len(firsts) - 1))[:, None]
    inside = (first <= jnp.arange(length)) & (jnp.arange(length) < after)
    return inside / jnp.maximum(after - first, 1) ** power


class Candidates(NamedTuple):
    """A video's best windows, in the order of their starts."""

    spans: np.ndarray  # [M, 2] seconds
    scores: np.ndarray  # [M]: the ranking model's, from 0 to 1
    features: np.ndarray  # [M, H]

    def pack(self) -> np.ndarray:
        return np.c_[self.spans, self.scores, self.features].astype(np.float32)

    @classmethod
    def unpack(cls, array: np.ndarray) -> "Candidates":
        return cls(array[:, :2], array[:, 2], array[:, 3:])


def best_windows(spans: np.ndarray, scores: np.ndarray, count: int, overlap: float) -> list[int]:
    """The indices of the best that overlap no better one by more, in increasing order."""
    ranked = np.argsort(-scores, kind="stable")
    return sorted(ranked[nms(spans[ranked], overlap, count)].tolist())
