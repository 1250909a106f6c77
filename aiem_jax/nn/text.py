"""The text transformer, and the phrase embedder made of it. CLIP, SigLIP and BERT are settings."""

from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from aiem_jax.nn.layers import (
    Dense,
    KeyValues,
    Norm,
    Runtime,
    Stack,
    StackSpec,
    weight,
)
from aiem_jax.nn.products import product
from aiem_jax.nn.sharding import constrain


@dataclass(frozen=True)
class TextSpec:
    family: str  # clip, siglip, bert or fresh
    stack: StackSpec
    vocabulary_size: int
    positions: int
    pooled_width: int = 0


class TextTransformer(nn.Module):
    spec: TextSpec
    runtime: Runtime

    def setup(self) -> None:
        spec, width = self.spec, self.spec.stack.width
        std = 0.5 * width**-0.5
        shape = (spec.vocabulary_size, width)
        self.embedding = weight(self, "embedding", shape, ("vocabulary", "embed"), std)
        self.positions = weight(self, "positions", (spec.positions, width), (None, "embed"), std)
        self.stack = Stack(spec.stack, self.runtime)
        self.norm = Norm(spec.stack.norm_eps)

    def embed(self, tokens: jax.Array, positions: jax.Array) -> jax.Array:
        """Ids [B, T] and positions that broadcast to them -> [B, T, D]."""
        # Whole rows, or the look-up would come out split by width where it must be by batch.
        x = constrain(self.embedding, "vocabulary")[tokens] + constrain(self.positions)[positions]
        return constrain(x.astype(self.runtime.dtype), "batch")

    def __call__(self, x: jax.Array, **seeing: Any) -> tuple[jax.Array, list[KeyValues]]:
        if self.spec.stack.post_norm:
            return self.stack(self.norm(x), **seeing)
        x, seen = self.stack(x, **seeing)
        return self.norm(x), seen

    def logits(self, x: jax.Array) -> jax.Array:
        """[B, T, D] -> float32 [B, T, vocabulary], through the input embedding."""
        flat = product("nd,vd->nv", x.reshape(-1, x.shape[-1]), self.embedding)
        return constrain(flat.reshape(*x.shape[:2], -1), "batch", None, "vocabulary")


class TextEmbedder(nn.Module):
    spec: TextSpec
    runtime: Runtime = Runtime()

    @nn.compact
    def __call__(self, tokens: jax.Array, lengths: jax.Array) -> jax.Array:
        """Ids [B, T], of which the first `lengths` [B] are text -> one embedding each [B, E]."""
        spec, length = self.spec, tokens.shape[1]
        text = TextTransformer(spec, self.runtime, name="text")
        x = text.embed(tokens, jnp.arange(length))
        if spec.family == "bert":
            real = jnp.arange(length) < lengths[:, None]
            x, _ = text(x, mask=real[:, None])
            return (x * real[..., None]).sum(1) / lengths[:, None]
        projection = Dense(spec.pooled_width, ("embed", None), name="projection")
        if spec.family == "siglip":  # trained with no mask, on the last of its padded positions
            return projection(text(x)[0][:, -1])
        x, _ = text(x, mask=np.tri(length, dtype=bool)[None])
        return projection(x[jnp.arange(len(x)), lengths - 1])
