"""The reducers, which turn an image's or a segment's many frozen numbers into a few.

Shapes: B videos, S segments, I images a segment, M tokens an image.
"""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from aiem_jax.nn.layers import Dense, Norm, Transformer, dropout, standardize, weight
from aiem_jax.nn.runtime import Runtime
from aiem_jax.nn.sharding import constrain

Array = Any  # NumPy's on the host, JAX's on the devices


class TokenReducer(nn.Module):
    """Learned queries read a segment's many frozen tokens, and stand for them from then on."""

    width: int = 512
    layers: int = 8
    heads: int = 8
    mlp_width: int = 2816
    queries: int = 64  # 0 keeps each image's first token, unreduced
    dropout: float = 0.0
    input_dropout: float = 0.0
    runtime: Runtime = Runtime()

    @nn.compact
    def __call__(
        self, tokens: jax.Array, valid: jax.Array, added: jax.Array | None = None
    ) -> jax.Array:
        """tokens [B, S, I, M, D], valid [B, S, I] -> [B, S, queries or I, width].

        `added` [B, S, I, width] is anything else that is known of each image.
        """
        (batch, segments, images), width, dtype = valid.shape, self.width, self.runtime.dtype
        x = jax.lax.collapse(tokens, 0, 3)  # [B x S x I, M, D]
        x = dropout(self, standardize(x).astype(dtype), self.input_dropout)
        x = Dense(width, name="project")(x)
        if added is not None:
            x += added.reshape(-1, 1, width)
        ended = weight(self, "ended", (width,), std=1.0)  # stands for images past the end
        positions = weight(self, "image_positions", (images, 1, width))
        real = valid.reshape(-1, 1, 1)
        offsets = jnp.where(real, 0, ended) + jnp.tile(positions, (batch * segments, 1, 1))
        x = (jnp.where(real, x, 0) + offsets).astype(dtype)
        if not self.queries:
            return x[:, 0].reshape(batch, segments, images, width)

        # Without remat, a GPU sums all layers' gradients inside this one's, several times slower.
        context = nn.remat(Norm)(name="context_norm")(x).reshape(batch * segments, -1, width)
        queries = weight(self, "queries", (self.queries, width), std=1.0).astype(dtype)
        queries = jnp.broadcast_to(queries, (batch * segments, *queries.shape))
        shape = width, self.layers, self.heads, self.mlp_width
        stack = Transformer(*shape, dropout=self.dropout, runtime=self.runtime, name="stack")
        x, _ = stack(queries, context=constrain(context, "batch"))
        return x.reshape(batch, segments, self.queries, width)


class Projection(NamedTuple):
    """The frozen linear reducer: the principal components of standardised embeddings."""

    mean: Array  # [E]
    basis: Array  # [E, P]

    @classmethod
    def fit(cls, embeddings: np.ndarray, components: int) -> "Projection":
        """From a sample [N, E] of the training videos' frames."""
        mean, spread = embeddings.mean(0), embeddings.std(0)
        # Dividing by a tiny spread would make a unit that is seldom active outweigh the others.
        spread = np.maximum(spread, 0.05 * spread.mean() + 1e-12)
        return cls(
            mean, principal_basis((embeddings - mean) / spread, components) / spread[:, None]
        )

    def __call__(self, embeddings: Array) -> Array:
        return (embeddings - self.mean) @ self.basis


def principal_basis(rows: np.ndarray, count: int) -> np.ndarray:
    """[E, count]: the main directions of centred rows [N, E], in the order of their variance.

    Each is divided by the root of its standard deviation, which is halfway to whitening. Rows that
    are projected on them have a mean square of about 1.
    """
    span = np.eye(rows.shape[1], dtype=np.float32)[:, : 4 * count]
    if rows.shape[1] > 4 * count:  # subspace iteration, since a full decomposition would be slow
        span = np.random.default_rng(0).normal(size=(rows.shape[1], 2 * count)).astype(np.float32)
        for _ in range(2):
            span = np.linalg.qr(rows.T @ (rows @ span))[0]
    reduced = rows @ span
    variances, directions = np.linalg.eigh(reduced.T @ reduced / len(rows))
    variances, directions = variances[::-1][:count].clip(0), span @ directions[:, ::-1][:, :count]
    # A direction's sign is arbitrary, and every host must choose the same.
    directions *= np.where(directions.sum(0) < 0, -1, 1)
    deviations = np.sqrt(variances + 1e-3 * variances.mean() + 1e-12)
    return (directions / np.sqrt(deviations * deviations.mean())).astype(np.float32)
