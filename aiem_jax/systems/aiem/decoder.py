"""The text decoder: a segment's tokens, then its top phrases, then its target."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from aiem_jax.nn.attention import Prefixed
from aiem_jax.nn.layers import Dense, KeyValues, Runtime, weight
from aiem_jax.nn.text import TextSpec, TextTransformer
from aiem_jax.settings import Time
from aiem_jax.systems.aiem.frames import POINTER_WIDTH, Frames, latest_spans, pointing, span_means
from aiem_jax.text.tokens import Packed


class Prefix(NamedTuple):
    """All that a target reads of its segment. Rows are the B x S segments of a batch."""

    embedded: jax.Array  # [rows, P, D]
    visible: jax.Array  # [rows, P], false on the padding after the phrases
    frames: Frames | None  # by video for packed targets, and by row for a search


class Cache(NamedTuple):
    """A prefix with slots for the tokens of a search."""

    past: list[KeyValues]  # each layer's [rows, H, P + slots, d]
    visible: jax.Array  # [rows, P]
    frames: Frames | None
    tokens: jax.Array  # [rows, slots]

    def add_slots(self, slots: int) -> "Cache":
        room = [(0, 0), (0, 0), (0, slots), (0, 0)]
        past = jax.tree.map(lambda array: jnp.pad(array, room), self.past)
        return self._replace(past=past, tokens=jnp.pad(self.tokens, [(0, 0), (0, slots)]))


class TextDecoder(nn.Module):
    spec: TextSpec
    time: Time
    runtime: Runtime

    def setup(self) -> None:
        self.text = TextTransformer(self.spec, self.runtime)
        self.project = Dense(self.spec.stack.width)
        self.pointer = Dense(POINTER_WIDTH, ("embed", None))
        self.phrase_mark = weight(self, "phrase_mark", (self.spec.stack.width,))

    def prefix(self, visual: jax.Array, phrases: jax.Array, frames: Frames | None) -> Prefix:
        """visual [rows, M, D]; phrases [rows, k, tokens], padded with -1."""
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
        return Prefix(x, visible, frames)

    def __call__(self, prefix: Prefix, targets: Packed) -> jax.Array:
        """Logits [B, T, vocabulary] of each video's packed targets [B, T].

        Prefixes and targets go through the layers together, so each weight is read only once.
        """
        (batch, length), (rows, slots) = targets.inputs.shape, prefix.visible.shape
        segments = rows // batch
        segment, tokens = jnp.asarray(targets.segments)[..., None], jnp.asarray(targets.inputs)
        own = segment == jnp.arange(segments)  # [B, T, S]
        sees_prefix = jnp.repeat(own, slots, -1) & prefix.visible.reshape(batch, 1, -1)
        sees_target = (segment == segment.swapaxes(1, 2)) & jnp.tri(length, dtype=bool)
        offsets = jnp.maximum(segment[..., 0], 0) * self.time.frames_per_segment
        x = self.text.embed(tokens, jnp.asarray(targets.positions))
        x = self._with_spans(x, prefix.frames, offsets, tokens, sees_target)
        x = jnp.concatenate([prefix.embedded.reshape(batch, segments * slots, -1), x], 1)
        mask = Prefixed(segments, jnp.concatenate([sees_prefix, sees_target], -1))
        x, _ = self.text(x, mask=mask, skip=segments * slots)
        return self._logits(x, prefix.frames, offsets)

    def start(self, prefix: Prefix) -> Cache:
        """With no slots yet. Only keys and values leave, so XLA drops most of the last layer."""
        rows, length = prefix.visible.shape
        _, past = self.text(prefix.embedded, mask=np.tri(length, dtype=bool)[None])
        return Cache(past, prefix.visible, prefix.frames, jnp.zeros((rows, 0), jnp.int32))

    def step(
        self, cache: Cache, tokens: jax.Array, position: jax.Array, ancestry: jax.Array
    ) -> tuple[jax.Array, Cache]:
        """Logits [rows, beams, vocabulary] after one more token [rows, beams].

        ancestry [rows, beams, slots] says which of the cache's slots each beam sees.
        """
        (past, visible, frames, said), (rows, beams) = cache, tokens.shape
        before, offsets = visible.shape[1], jnp.zeros_like(tokens)
        said = jax.lax.dynamic_update_slice_in_dim(said, tokens, position * beams, 1)
        x = self._with_spans(self.text.embed(tokens, position), frames, offsets, said, ancestry)
        sees_prefix = jnp.broadcast_to(visible[:, None], (rows, beams, before))
        mask = jnp.concatenate([sees_prefix, ancestry], -1)
        x, past = self.text(x, past=past, write_at=before + position * beams, mask=mask)
        return self._logits(x, frames, offsets), Cache(past, visible, frames, said)

    def _with_spans(
        self,
        x: jax.Array,
        frames: Frames | None,
        offsets: jax.Array,
        tokens: jax.Array,
        sees: jax.Array,
    ) -> jax.Array:
        """Adds to each word the mean of its event's frames, as far back as the window goes."""
        if frames is None or frames.contents is None:
            return x
        coarse = self.time.bins
        first_time = self.spec.vocabulary_size - self.time.window_frames - coarse
        *bins, said = latest_spans(tokens - first_time, sees)
        first, after = (offsets + jnp.maximum(named - coarse, 0) for named in bins)
        means = span_means(frames.contents, first, after) * x.shape[-1] ** -0.5
        return x + jnp.where(said[..., None], means, 0).astype(x.dtype)

    def _logits(self, x: jax.Array, frames: Frames | None, offsets: jax.Array) -> jax.Array:
        logits, fine = self.text.logits(x), self.time.window_frames
        if frames is None:
            return logits
        before = logits.shape[-1] - fine  # the fine bins are the last ids
        pointed = pointing(frames, self.pointer(x), offsets, fine)
        return logits + jnp.pad(pointed, [(0, 0), (0, 0), (before, 0)])
