"""AIEM: reducer, retrieval, segment transformer and decoder, over the frozen ViT's tokens.

Shapes: B videos, S segments, I images a segment, M tokens an image, T packed target tokens.
"""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from aiem_jax.nn.layers import Dense, KeyValues, Params, Runtime, dropout, standardize
from aiem_jax.nn.sharding import constrain
from aiem_jax.nn.text import TextSpec
from aiem_jax.phrases.retrieval import Retrieved
from aiem_jax.settings import Settings
from aiem_jax.systems.aiem.decoder import Prefix, TextDecoder
from aiem_jax.systems.aiem.frames import POINTER_WIDTH, Frames
from aiem_jax.systems.aiem.reducer import TokenReducer, similarities
from aiem_jax.systems.aiem.segments import SegmentTransformer, remembered_segments
from aiem_jax.text.tokens import Packed


@dataclass(frozen=True)
class Sizes:
    """What the data and the pretrained parts decide about a model."""

    pooled_width: int
    patches: int  # 0 where only each image's pooled embedding is kept
    token_width: int
    phrase_width: int
    decoder: TextSpec
    target_length: int  # the most tokens of one segment's target
    packed_length: int  # the most of one training example's targets together


class Clip(NamedTuple):
    pooled: jax.Array  # [B, S, I, E], zeros past the video's end
    tokens: jax.Array | None  # [B, S, I, M, D]
    valid: jax.Array  # [B, S, I], false past the video's end


class Memory(NamedTuple):
    """What a stream carries from one segment to the next. Its size is fixed."""

    seen: jax.Array  # how many segments came before
    past: list[KeyValues] | None  # of the segment transformer's window
    pooled: jax.Array  # [B, similarity lags, E]
    frames: Frames | None  # those of the window


class Aiem(nn.Module):
    settings: Settings
    sizes: Sizes
    runtime: Runtime = Runtime()

    def setup(self) -> None:
        model = self.settings.model
        runtime = dataclasses.replace(self.runtime, dropout=model.dropout)
        self.reducer = TokenReducer(model, runtime)
        self.fuse = Dense(model.width)
        self.segments = SegmentTransformer(self.settings, runtime)
        self.frame_keys = Dense(POINTER_WIDTH, ("embed", None))
        self.frame_contents = Dense(self.sizes.decoder.stack.width)
        self.decoder = TextDecoder(self.sizes.decoder, self.settings.time, runtime)

    def __call__(self, clip: Clip, retrieved: Retrieved | None, targets: Packed) -> jax.Array:
        """Logits [B, T, vocabulary]."""
        prefix, _ = self.read(clip, retrieved, self.empty_memory(len(clip.valid), cached=False))
        return self.decoder(prefix, targets)

    def read(
        self, clip: Clip, retrieved: Retrieved | None, memory: Memory
    ) -> tuple[Prefix, Memory]:
        """Takes in the next S segments, and readies the decoder for each."""
        model, retrieval = self.settings.model, self.settings.retrieval
        batch, segments, images = clip.valid.shape
        cosines, pooled = None, memory.pooled
        if model.similarity_lags:
            cosines, pooled = similarities(clip.pooled, memory.pooled)
        tokens = clip.pooled[..., None, :] if clip.tokens is None else clip.tokens
        x = self.reducer(tokens, clip.valid, cosines)
        fused = None
        if retrieved is not None and retrieval.fusion_k:
            fused = (retrieved.fused[:, :, None] * self.sizes.phrase_width**0.5).astype(x.dtype)
            x = jnp.concatenate([x, self.fuse(fused)], 2)
        x, past = self.segments(constrain(x, "batch"), memory.past, memory.seen)

        rows = batch * segments if self.settings.time.online else batch
        named, frames = None, None
        if model.point_at_frames:
            contents = self._contents(clip.pooled, fused) if model.read_spans else None
            named = jax.tree.map(
                lambda old, new: jnp.concatenate([old[:, images:], jax.lax.collapse(new, 1, 3)], 1),
                memory.frames,
                Frames(self.frame_keys(x[:, :, :images]), contents),
            )
            frames = jax.tree.map(lambda a: a[:, -self.settings.time.window_frames :], named)
        phrases = jnp.zeros((rows, 0, 0), jnp.int32)
        if retrieved is not None and retrieval.prefix_k:
            phrases = retrieved.tokens.reshape(rows, -1, retrieval.phrase_tokens)
        prefix = self.decoder.prefix(x.reshape(rows, -1, model.width), phrases, named)
        return prefix, Memory(
            memory.seen + segments, None if memory.past is None else past, pooled, frames
        )

    def _contents(self, pooled: jax.Array, fused: jax.Array | None) -> jax.Array:
        """[B, S, I, D]: each frame's own embedding and its segment's phrases, with no context."""
        x = standardize(pooled).astype(self.runtime.dtype)
        if fused is not None:
            x = jnp.concatenate([x, jnp.repeat(fused, x.shape[2], 2)], -1)
        # The same features drop out of all frames, or a mean over frames would bring them back.
        kept = dropout(self, jnp.ones_like(x[:, :1, :1]), self.settings.model.input_dropout)
        return self.frame_contents(x * kept)

    @nn.nowrap
    def empty_memory(self, batch: int, cached: bool) -> Memory:
        """For a video's start. Without a cache, the whole video must be read at once."""
        settings, model, dtype = self.settings, self.settings.model, self.runtime.dtype
        shape = (
            batch,
            model.heads,
            remembered_segments(settings) * settings.segment_tokens,
            model.width // model.heads,
        )
        past = [
            KeyValues(jnp.zeros(shape, dtype), jnp.zeros(shape, dtype))
            for _ in range(model.segment_layers * cached)
        ]
        keys, contents = (
            jnp.zeros((batch, settings.time.window_frames, width), dtype)
            for width in (POINTER_WIDTH, self.sizes.decoder.stack.width)
        )
        frames = Frames(keys, contents if model.read_spans else None)
        return Memory(
            jnp.int32(0),
            past if cached else None,
            jnp.zeros((batch, model.similarity_lags, self.sizes.pooled_width)),
            frames if model.point_at_frames else None,
        )

    @nn.nowrap
    def initial_params(self, key: jax.Array) -> Params:
        """Fresh parameters, boxed with their logical axes."""
        sizes, retrieval = self.sizes, self.settings.retrieval
        lead = (1, 1, self.settings.images_per_segment)
        tokens = jnp.zeros((*lead, 1, sizes.token_width)) if sizes.patches else None
        clip = Clip(jnp.zeros((*lead, sizes.pooled_width)), tokens, jnp.ones(lead, bool))
        phrases = jnp.zeros((1, 1, retrieval.prefix_k, retrieval.phrase_tokens), jnp.int32)
        retrieved = Retrieved(phrases[..., 0], phrases, jnp.zeros((1, 1, sizes.phrase_width)))
        targets = Packed(*np.zeros((4, 1, 1), np.int32))
        # No mesh: these one-video inputs would not divide among devices.
        with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
            return self.init({"params": key}, clip, retrieved, targets)["params"]
