"""The token reducer: from a segment's many frozen tokens to a few trained ones."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from aiem_jax.nn.layers import (
    Dense,
    Norm,
    Runtime,
    Stack,
    StackSpec,
    dropout,
    standardize,
    weight,
)
from aiem_jax.nn.sharding import constrain
from aiem_jax.phrases.retrieval import normalize
from aiem_jax.settings import Model


def similarities(pooled: jax.Array, before: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each image's cosine to the ones before it, which tells change whatever the content.

    pooled [B, S, I, E], before [B, lags, E] -> [B, S, I, lags], and the new `before`.
    """
    batch, lags, width = before.shape
    now = normalize(pooled).reshape(batch, -1, width)
    history = jnp.concatenate([before, now], 1)
    every_pair = jnp.einsum("bnd,bmd->bnm", now, history, precision="highest")
    image = np.arange(now.shape[1])[:, None]
    cosines = every_pair[:, image, image + lags - np.arange(1, lags + 1)]
    return cosines.reshape(*pooled.shape[:3], lags), history[:, -lags:]


class TokenReducer(nn.Module):
    settings: Model
    runtime: Runtime

    @nn.compact
    def __call__(self, tokens: jax.Array, valid: jax.Array, cosines: jax.Array | None) -> jax.Array:
        """tokens [B, S, I, M, D], valid [B, S, I], cosines [B, S, I, lags] -> [B, S, N, width]."""
        model, dtype = self.settings, self.runtime.dtype
        batch, segments, images = valid.shape
        x = jax.lax.collapse(tokens, 0, 3)  # [B x S x I, M, D]
        x = dropout(self, standardize(x).astype(dtype), model.input_dropout)
        x = Dense(model.width, name="project")(x)
        if cosines is not None:
            centred = (4 * cosines - 2).astype(dtype).reshape(len(x), 1, -1)
            x += Dense(model.width, name="similarity")(centred)
        ended = weight(self, "ended", (model.width,), std=1.0)  # stands for images past the end
        positions = weight(self, "image_positions", (images, 1, model.width))
        real = valid.reshape(-1, 1, 1)
        offsets = jnp.where(real, 0, ended) + jnp.tile(positions, (batch * segments, 1, 1))
        x = (jnp.where(real, x, 0) + offsets).astype(dtype)
        if not model.queries:
            return x[:, 0].reshape(batch, segments, images, model.width)

        context = Norm(name="context_norm")(x).reshape(batch * segments, -1, model.width)
        queries = weight(self, "queries", (model.queries, model.width), std=1.0).astype(dtype)
        queries = jnp.broadcast_to(queries, (batch * segments, *queries.shape))
        spec = StackSpec(model.width, model.reducer_layers, model.heads, model.mlp_width)
        x, _ = Stack(spec, self.runtime, name="stack")(queries, context=constrain(context, "batch"))
        return x.reshape(batch, segments, model.queries, model.width)
