"""A vision-language model: images become a few tokens each, which a decoder reads among words."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from aiem_jax.nn.layers import Dense, KeyValues, LlamaStackSpec, Norm, weight
from aiem_jax.nn.products import product
from aiem_jax.nn.runtime import Runtime
from aiem_jax.nn.sharding import constrain
from aiem_jax.nn.vit import Vit, VitSpec

PADDING = -1  # an id that takes no position and that nothing attends to


@dataclass(frozen=True)
class VisionLanguageSpec:
    vit: VitSpec
    decoder: LlamaStackSpec
    vocabulary_size: int
    shuffle: int  # a square of so many patches a side becomes one token
    image_token: int  # the id that stands for one of an image's tokens

    @property
    def tokens_per_image(self) -> int:
        return self.vit.patches // self.shuffle**2


class ImageEncoder(nn.Module):
    """A ViT, a pixel shuffle, and a linear map to the decoder's width."""

    spec: VisionLanguageSpec
    runtime: Runtime = Runtime()

    @nn.compact
    def __call__(self, images: jax.Array) -> tuple[jax.Array, jax.Array]:
        """uint8 [N, size, size, 3] -> image tokens [N, M, D] and patch tokens [N, patches, E]."""
        spec, shuffle = self.spec, self.spec.shuffle
        vit = Vit(spec.vit, self.runtime, first_norm=False, pooling="mean", name="vit")
        patches, _ = vit(images)
        side = math.isqrt(spec.tokens_per_image)
        squares = patches.reshape(len(images), side, shuffle, side, -1).swapaxes(2, 3)
        connector = Dense(spec.decoder.width, use_bias=False, name="connector")
        return connector(squares.reshape(len(images), side * side, -1)), patches


class Decoder(nn.Module):
    """A Llama decoder. Use `teacher_forced`, or `read` a prompt and call it on what follows."""

    spec: VisionLanguageSpec
    runtime: Runtime = Runtime()
    dropout: float = 0.0

    def setup(self) -> None:
        stack = self.spec.decoder
        shape, axes = (self.spec.vocabulary_size, stack.width), ("vocabulary", "embed")
        self.embedding = weight(self, "embedding", shape, axes)
        self.unembedding = weight(self, "unembedding", shape, axes)
        self.stack = stack.build(self.runtime, self.dropout)
        self.norm = Norm(stack.norm_eps, stack.rms_norm)

    def embed(self, ids: jax.Array, image_tokens: jax.Array | None = None) -> jax.Array:
        """Ids [B, T] -> [B, T, D]. Image tokens [B, M, D] fill a row's image slots in order."""
        table = jnp.asarray(constrain(self.embedding, "vocabulary"))
        x = table[ids].astype(self.runtime.dtype)
        if image_tokens is not None and image_tokens.shape[1]:
            slots = (ids == self.spec.image_token)[..., None]
            filling = jnp.take_along_axis(image_tokens, slots.cumsum(1) - 1, 1, mode="clip")
            x = jnp.where(slots, filling.astype(x.dtype), x)
        return constrain(x, "batch")

    def logits(self, x: jax.Array, words: jax.Array | None = None) -> jax.Array:
        """The stack's output [B, T, D] -> float32 [B, T, vocabulary], or only for some `words`."""
        table = self.unembedding if words is None else self.unembedding[words]
        flat = product("nd,vd->nv", self.norm(x).reshape(-1, x.shape[-1]), table)
        return constrain(flat.reshape(*x.shape[:2], -1), "batch", None, "vocabulary")

    def read(
        self,
        ids: jax.Array,
        image_tokens: jax.Array | None = None,
        last: int | None = None,
        branches: jax.Array | None = None,
    ) -> tuple[jax.Array, list[KeyValues]]:
        """Ids [B, T], with padding anywhere -> the last outputs [B, last, D], and the cache.

        With `branches` [T], an id follows only those of branch 0 and of its own.
        """
        real, length = ids >= 0, ids.shape[1]
        skip = length - (last or length)
        mask = jnp.tri(length, dtype=bool) & real[:, None]
        if branches is not None:
            mask &= (branches == 0) | (branches == branches[:, None])
        x = self.embed(ids, image_tokens)
        return self.stack(x, mask=mask, positions=mask.sum(-1) - 1, skip=skip)

    def teacher_forced(
        self, ids: jax.Array, image_tokens: jax.Array | None = None, last: int | None = None
    ) -> jax.Array:
        """Logits [B, last, vocabulary] of the token after each of the `last` ids, or after all."""
        return self.logits(self.read(ids, image_tokens, last)[0])

    def __call__(
        self,
        ids: jax.Array,
        past: Sequence[KeyValues] | None = None,
        words: jax.Array | None = None,
        **attention_inputs: Any,
    ) -> tuple[jax.Array, list[KeyValues]]:
        """Words [B, T] that follow `past` -> logits, and the cache. Give `mask` and `positions`."""
        x, seen = self.stack(self.embed(ids), past, **attention_inputs)
        return self.logits(x, words), seen
