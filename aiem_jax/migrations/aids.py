"""Three additions to the paper's model, which some released exports and runs have.

Their manifests are upgraded to `model.module=aids`, with these keys in a section `aids`. Like a
user's module, it is imported only by that name, and builds on the package's public classes.

- `similarity_lags`: each image is told its cosine to the ones before it.
- `point_at_frames`: a time token's logit also reads the frame that it names.
- `read_spans`: an event's words read the mean of its frames.

Shapes: B videos, T tokens, and the F frames that the fine bins of their segments name. Fine bin j
of a segment that comes `offset` frames after the first one names frame offset + j.
"""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from aiem_jax import Aiem, Cache, Clip, Memory, TextDecoder, TokenReducer
from aiem_jax.nn.layers import Dense, dropout, standardize
from aiem_jax.nn.products import product
from aiem_jax.phrases.retrieval import Retrieved, normalize
from aiem_jax.text.tokens import Packed, own_target_so_far

POINTER_WIDTH = 32


class Frames(NamedTuple):
    keys: jax.Array  # [B, F, POINTER_WIDTH]: what a time token's logit reads
    contents: jax.Array | None  # [B, F, D]: what an event's words read


class AidedMemory(NamedTuple):
    plain: Memory
    pooled: jax.Array  # [B, similarity lags, E]
    frames: Frames | None  # those of the window


class AidedAiem(Aiem):
    settings: Any = None

    def setup(self) -> None:
        super().setup()
        self.frame_keys = Dense(POINTER_WIDTH, ("embed", None))
        self.frame_contents = Dense(self.text.stack.width)

    @property
    def aids(self) -> Any:
        return self.settings.aids

    @property
    def window_frames(self) -> int:
        return self.window * self.settings.time.frames_per_segment

    @nn.nowrap
    def make_reducer(self, kind: type[TokenReducer] = TokenReducer) -> Any:
        return super().make_reducer(ReducerWithCosines if self.aids.similarity_lags else kind)

    @nn.nowrap
    def make_decoder(self) -> Any:
        if not self.aids.point_at_frames:
            return super().make_decoder()
        bins = self.settings.time.frames_per_segment, self.window_frames, self.settings.time.bins
        return PointingDecoder(self.text, self.dropout, self.runtime, *bins)

    def encode(self, clip: Clip, retrieved: Retrieved | None, memory: Any) -> tuple[Any, Any]:
        cosines, pooled = None, memory.pooled
        if self.aids.similarity_lags:
            cosines, pooled = similarities(clip.pooled, memory.pooled)
        x = self.reducer(clip.image_tokens, clip.valid, cosines)
        x, plain = self.mix_segments(x, retrieved, memory.plain)
        if not self.aids.point_at_frames:
            return self.prefix(x, retrieved), AidedMemory(plain, pooled, None)

        images = self.settings.time.frames_per_segment
        contents = self._contents(clip.pooled, retrieved) if self.aids.read_spans else None
        frames = jax.tree.map(
            lambda old, new: jnp.concatenate([old[:, images:], jax.lax.collapse(new, 1, 3)], 1),
            memory.frames,
            Frames(self.frame_keys(x[:, :, :images]), contents),
        )
        window = jax.tree.map(lambda array: array[:, -self.window_frames :], frames)
        return (self.prefix(x, retrieved), frames), AidedMemory(plain, pooled, window)

    def _contents(self, pooled: jax.Array, retrieved: Retrieved | None) -> jax.Array:
        """[B, S, I, D]: each frame's own embedding and its segment's phrases, with no context."""
        x, fused = standardize(pooled).astype(self.runtime.dtype), self.fused_phrases(retrieved)
        if fused is not None:
            x = jnp.concatenate([x, jnp.repeat(fused, x.shape[2], 2)], -1)
        # The same features drop out of all frames, or a mean over frames would bring them back.
        kept = dropout(self, jnp.ones_like(x[:, :1, :1]), self.input_dropout)
        return self.frame_contents(x * kept)

    @nn.nowrap
    def empty_memory(self, clip: Clip, segment_tokens: int = 0) -> Any:
        batch = len(clip.valid)
        keys, contents = (
            jnp.zeros((batch, self.window_frames, width), self.runtime.dtype)
            for width in (POINTER_WIDTH, self.text.stack.width)
        )
        return AidedMemory(
            super().empty_memory(clip, segment_tokens),
            jnp.zeros((batch, self.aids.similarity_lags, clip.pooled.shape[-1])),
            Frames(keys, contents if self.aids.read_spans else None)
            if self.aids.point_at_frames
            else None,
        )


def similarities(pooled: jax.Array, before: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each image's cosine to the ones before it, which tells change whatever the content.

    pooled [B, S, I, E], before [B, lags, E] -> [B, S, I, lags], and the new `before`.
    """
    batch, lags, width = before.shape
    now = normalize(pooled).reshape(batch, -1, width)
    history = jnp.concatenate([before, now], 1)
    every_pair = product("bnd,bmd->bnm", now, history)
    image = np.arange(now.shape[1])[:, None]
    cosines = every_pair[:, image, image + lags - np.arange(1, lags + 1)]
    return cosines.reshape(*pooled.shape[:3], lags), history[:, -lags:]


class ReducerWithCosines(TokenReducer):
    @nn.compact
    def __call__(self, tokens: jax.Array, valid: jax.Array, cosines: Any = None) -> jax.Array:
        centred = (4 * cosines - 2).astype(self.runtime.dtype)
        return super().__call__(tokens, valid, Dense(self.width, name="similarity")(centred))


class PointingCache(NamedTuple):
    plain: Cache
    frames: Frames  # by row
    tokens: jax.Array  # [rows, slots]

    def add_slots(self, slots: int) -> "PointingCache":
        tokens = jnp.pad(self.tokens, [(0, 0), (0, slots)])
        return PointingCache(self.plain.add_slots(slots), self.frames, tokens)


class PointingDecoder(TextDecoder):
    """Its prefix is a pair: the plain `Prefix`, and the videos' `Frames`."""

    frames_per_segment: int = 4
    fine_bins: int = 64  # one for each frame of the window; they are the last ids
    coarse_bins: int = 32

    def setup(self) -> None:
        super().setup()
        self.pointer = Dense(POINTER_WIDTH, ("embed", None))

    def __call__(self, prefix: Any, targets: Packed) -> jax.Array:
        (plain, frames), tokens = prefix, jnp.asarray(targets.inputs)
        offsets = jnp.maximum(targets.segments, 0) * self.frames_per_segment
        x = self.text.embed(tokens, jnp.asarray(targets.positions))
        x = self._with_spans(x, frames, offsets, tokens, own_target_so_far(targets))
        return self._logits(self.read_targets(plain, x, targets), frames, offsets)

    def start(self, prefix: Any) -> Any:
        plain, frames = prefix

        def by_segment(array: jax.Array) -> jax.Array:
            offsets = np.arange(0, array.shape[1] - self.fine_bins + 1, self.frames_per_segment)
            return jax.lax.collapse(array[:, offsets[:, None] + np.arange(self.fine_bins)], 0, 2)

        said = jnp.zeros((len(plain.visible), 0), jnp.int32)
        return PointingCache(super().start(plain), jax.tree.map(by_segment, frames), said)

    def step(
        self, cache: Any, tokens: jax.Array, position: jax.Array, ancestry: jax.Array
    ) -> tuple[jax.Array, Any]:
        (plain, frames, said), offsets = cache, jnp.zeros_like(tokens)
        said = jax.lax.dynamic_update_slice_in_dim(said, tokens, position * tokens.shape[1], 1)
        x = self._with_spans(self.text.embed(tokens, position), frames, offsets, said, ancestry)
        x, plain = self.read_token(plain, x, position, ancestry)
        return self._logits(x, frames, offsets), PointingCache(plain, frames, said)

    def _with_spans(
        self, x: jax.Array, frames: Frames, offsets: jax.Array, tokens: jax.Array, sees: jax.Array
    ) -> jax.Array:
        """Adds to each word the mean of its event's frames, as far back as the window goes."""
        if frames.contents is None:
            return x
        first_time = self.spec.vocabulary_size - self.fine_bins - self.coarse_bins
        *bins, said = latest_spans(tokens - first_time, sees)
        first, after = (offsets + jnp.maximum(named - self.coarse_bins, 0) for named in bins)
        means = span_means(frames.contents, first, after) * x.shape[-1] ** -0.5
        return x + jnp.where(said[..., None], means, 0).astype(x.dtype)

    def _logits(self, x: jax.Array, frames: Frames, offsets: jax.Array) -> jax.Array:
        logits, fine = self.text.logits(x), self.fine_bins
        by_frame = product("btd,bfd->btf", self.pointer(x), frames.keys)
        pointed = jnp.take_along_axis(by_frame, offsets[..., None] + jnp.arange(fine), -1)
        return logits + jnp.pad(pointed, [(0, 0), (0, 0), (logits.shape[-1] - fine, 0)])


def latest_spans(bins: jax.Array, sees: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The start and end bins [B, T] of each token's event, and whether both have been said.

    bins [B, K] holds the bin of each token so far, in order, and is negative on words.
    sees [B, T, K] says which of those are a token itself, or come before it in its own target.
    """
    slots = jnp.where(sees & (bins >= 0)[:, None], jnp.arange(bins.shape[1]), -1)
    end, count = slots.max(-1), (slots >= 0).sum(-1)
    start = jnp.where(slots < end[..., None], slots, -1).max(-1)
    said = (count > 0) & (count % 2 == 0)
    return jnp.take_along_axis(bins, start, 1), jnp.take_along_axis(bins, end, 1), said


def span_means(contents: jax.Array, first: jax.Array, after: jax.Array) -> jax.Array:
    """[B, T, D]: the mean of the frames from `first` [B, T] up to `after`, or `first` alone."""
    frame = jnp.arange(contents.shape[1])
    inside = (frame >= first[..., None]) & (frame < jnp.maximum(after, first + 1)[..., None])
    return product("btf,bfd->btd", inside / inside.sum(-1, keepdims=True), contents)
