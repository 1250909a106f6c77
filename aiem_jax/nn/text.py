"""The text transformer, and the phrase embedder made of it. CLIP, SigLIP and BERT are settings."""

from dataclasses import dataclass
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from aiem_jax.nn.layers import Dense, KeyValues, Norm, StackSpec, weight
from aiem_jax.nn.products import product
from aiem_jax.nn.runtime import Runtime
from aiem_jax.nn.sharding import constrain

CLIP_LARGE_TEXT = StackSpec(768, 12, 12, 3072, norm_eps=1e-5)


@dataclass(frozen=True)
class TextSpec:
    """The defaults are those of the paper's text tower, CLIP ViT-L/14's."""

    family: str = "clip"  # where the weights come from, or "fresh"
    stack: StackSpec = CLIP_LARGE_TEXT
    vocabulary_size: int = 49408
    positions: int = 77  # that are learned; 0 where they are rotary
    pooled_width: int = 0  # of a phrase's embedding; 0 in a decoder


class TextTransformer(nn.Module):
    """`embed` tokens, call it on those, and take the `logits` of the result."""

    spec: TextSpec = TextSpec()
    dropout: float = 0.0
    runtime: Runtime = Runtime()

    def setup(self) -> None:
        spec, width = self.spec, self.spec.stack.width
        std = 0.5 * width**-0.5
        shape = (spec.vocabulary_size, width)
        self.embedding = weight(self, "embedding", shape, ("vocabulary", "embed"), std)
        if spec.positions:
            shape = (spec.positions, width)
            self.positions = weight(self, "positions", shape, (None, "embed"), std)
        self.stack = spec.stack.build(self.runtime, self.dropout)
        self.norm = Norm(spec.stack.norm_eps, self.stack.rms_norm)

    def embed(self, tokens: jax.Array, positions: jax.Array) -> jax.Array:
        """Ids [B, T] and positions that broadcast to them -> [B, T, D]."""
        # Whole rows, or the look-up would come out split by width where it must be by batch.
        x = constrain(self.embedding, "vocabulary")[tokens]
        if self.spec.positions:
            x += constrain(self.positions)[positions]
        return constrain(x.astype(self.runtime.dtype), "batch")

    def __call__(self, x: jax.Array, **inputs: Any) -> tuple[jax.Array, list[KeyValues]]:
        """x [B, T, D]. The other inputs and the results are those of `Transformer`."""
        if self.spec.stack.post_norm:
            return self.stack(self.norm(x), **inputs)
        x, seen = self.stack(x, **inputs)
        return self.norm(x), seen

    def logits(self, x: jax.Array) -> jax.Array:
        """[B, T, D] -> float32 [B, T, vocabulary], through the input embedding."""
        flat = product("nd,vd->nv", x.reshape(-1, x.shape[-1]), self.embedding)
        return constrain(flat.reshape(*x.shape[:2], -1), "batch", None, "vocabulary")


class TextEmbedder(nn.Module):
    spec: TextSpec = TextSpec(pooled_width=768)
    runtime: Runtime = Runtime()
    # The embedding is the end token under a causal mask, projected; or the last of the padded
    # positions under no mask, projected; or the mean of the text's tokens.
    pooling: Literal["end", "last", "mean"] = "end"

    @nn.compact
    def __call__(self, tokens: jax.Array, lengths: jax.Array) -> jax.Array:
        """Ids [B, T], of which the first `lengths` [B] are text -> one embedding each [B, E]."""
        spec, length = self.spec, tokens.shape[1]
        text = TextTransformer(spec, runtime=self.runtime, name="text")
        x = text.embed(tokens, jnp.arange(length))
        if self.pooling == "mean":
            real = jnp.arange(length) < lengths[:, None]
            x, _ = text(x, mask=real[:, None])
            return (x * real[..., None]).sum(1) / lengths[:, None]
        projection = Dense(spec.pooled_width, ("embed", None), name="projection")
        if self.pooling == "last":
            return projection(text(x)[0][:, -1])
        x, _ = text(x, mask=np.tri(length, dtype=bool)[None])
        return projection(x[jnp.arange(len(x)), lengths - 1])
