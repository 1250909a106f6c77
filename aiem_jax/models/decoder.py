"""The text decoder: a segment's tokens, then its top phrases, then its target."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from aiem_jax.models.layers import Dense, KeyValues, Runtime, weight
from aiem_jax.models.text import TextSpec, TextTransformer
from aiem_jax.text.tokens import Packed

POINTER_WIDTH = 32


class Prefix(NamedTuple):
    """All that a target reads of its segment. Rows are the B x S segments of a batch."""

    past: list[KeyValues]  # each layer's [rows, H, P, d]
    visible: jax.Array  # [rows, P], false on the padding after the phrases
    frames: jax.Array | None  # [rows, fine bins, POINTER_WIDTH]: the frame that each bin names


class TextDecoder(nn.Module):
    spec: TextSpec
    runtime: Runtime

    def setup(self) -> None:
        self.text = TextTransformer(self.spec, self.runtime)
        self.project = Dense(self.spec.stack.width)
        self.pointer = Dense(POINTER_WIDTH, ("embed", None))
        self.phrase_mark = weight(self, "phrase_mark", (self.spec.stack.width,))

    def prefix(self, visual: jax.Array, phrases: jax.Array, frames: jax.Array | None) -> Prefix:
        """visual [rows, M, D]; phrases [rows, k, tokens], padded with -1.

        Only keys and values leave here, so XLA drops the rest of the last layer.
        """
        rows, count, length = phrases.shape
        # Scaled to the size of word embeddings. These tokens take no text positions.
        x = self.project(visual) * self.spec.stack.width**-0.5
        visible = jnp.ones(x.shape[:2], bool)
        if count:
            tokens = phrases.reshape(rows, -1)
            order = jnp.argsort(tokens < 0, stable=True)  # padding last, where causality hides it
            tokens = jnp.take_along_axis(tokens, order, 1)
            words = self.text.embed(jnp.maximum(tokens, 0), order % length)
            x = jnp.concatenate([x, words + self.phrase_mark.astype(x.dtype)], 1)
            visible = jnp.concatenate([visible, tokens >= 0], 1)
        _, past = self.text(x, mask=np.tri(x.shape[1], dtype=bool)[None])
        return Prefix(past, visible, frames)

    def __call__(self, prefix: Prefix, targets: Packed) -> jax.Array:
        """Logits [B, T, vocabulary] of each video's packed targets [B, T]."""
        (batch, length), (rows, slots) = targets.inputs.shape, prefix.visible.shape
        segments = rows // batch

        def by_video(x: jax.Array) -> jax.Array:  # [B x S, H, P, d] -> [B, H, S x P, d]
            _, heads, _, depth = x.shape
            x = x.reshape(batch, segments, heads, slots, depth).swapaxes(1, 2)
            return x.reshape(batch, heads, segments * slots, depth)

        segment = jnp.asarray(targets.segments)[..., None]
        own = segment == jnp.arange(segments)  # [B, T, S]
        sees_prefix = jnp.repeat(own, slots, -1) & prefix.visible.reshape(batch, 1, -1)
        sees_target = (segment == segment.swapaxes(1, 2)) & jnp.tri(length, dtype=bool)
        x = self.text.embed(jnp.asarray(targets.inputs), jnp.asarray(targets.positions))
        past = jax.tree.map(by_video, prefix.past)
        x, _ = self.text(x, past=past, mask=jnp.concatenate([sees_prefix, sees_target], -1))
        if prefix.frames is None:
            return self.text.logits(x)
        frames = prefix.frames.reshape(batch, segments, *prefix.frames.shape[1:])
        pointing = jnp.einsum("btd,bsfd->btsf", self.pointer(x), frames)
        return self._logits(x, (pointing * own[..., None]).sum(2))

    def step(
        self,
        cache: Prefix,
        tokens: jax.Array,
        position: jax.Array,
        slot: jax.Array,
        mask: jax.Array,
    ) -> tuple[jax.Array, Prefix]:
        """Logits [rows, beams, vocabulary] after one more token [rows, beams].

        The beams' keys go to the cache from `slot` on; mask [rows, beams, slots] says which slots
        each beam sees.
        """
        x = self.text.embed(tokens, position)
        x, past = self.text(x, past=cache.past, write_at=slot, mask=mask)
        cache = cache._replace(past=past)
        if cache.frames is None:
            return self.text.logits(x), cache
        return self._logits(x, jnp.einsum("rkd,rfd->rkf", self.pointer(x), cache.frames)), cache

    def _logits(self, x: jax.Array, pointing: jax.Array) -> jax.Array:
        logits = self.text.logits(x)
        before = logits.shape[-1] - pointing.shape[-1]  # the fine bins are the last ids
        return logits + jnp.pad(pointing.astype(jnp.float32), [(0, 0), (0, 0), (before, 0)])
