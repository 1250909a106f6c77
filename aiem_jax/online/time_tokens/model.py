"""The paper's model, over a frozen ViT's tokens: reducer, segment transformer and text decoder.

Shapes: B videos, S segments, I images a segment, M tokens an image, T packed target tokens.
The decoder's rows are the B x S segments, or the B videos of the global model.
"""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from aiem_jax.nn.attention import PrefixMask
from aiem_jax.nn.layers import Dense, KeyValues, weight
from aiem_jax.nn.runtime import Runtime
from aiem_jax.nn.sharding import constrain
from aiem_jax.nn.text import TextSpec, TextTransformer
from aiem_jax.online.reducer import TokenReducer
from aiem_jax.online.trunk import Memory, SegmentTransformer
from aiem_jax.phrases.retrieval import Retrieved
from aiem_jax.text.packing import Balanced, group_size
from aiem_jax.text.tokens import Packed, TokenIds, own_target_so_far

# CLIP's text tower, with rows for BOS, EOS and the 33 edges of the paper's 32 time bins.
PAPER_DECODER = TextSpec(vocabulary_size=TokenIds(TextSpec.vocabulary_size, 33).size)


class Clip(NamedTuple):
    pooled: jax.Array  # [B, S, I, E], zeros past the video's end
    tokens: jax.Array | None  # [B, S, I, M, D]; None where an image is its pooled embedding alone
    valid: jax.Array  # [B, S, I], false past the video's end

    @property
    def image_tokens(self) -> jax.Array:
        return self.pooled[..., None, :] if self.tokens is None else self.tokens


class Prefix(NamedTuple):
    """All that a target reads of its segment."""

    embedded: jax.Array  # [rows, P, D]
    visible: jax.Array  # [rows, P], false on the padding after the phrases

    def dealt(self, prefixes: Any) -> "Prefix":
        """In the order of `Balanced` targets, whose `prefixes` are [B, S]."""
        by_group = prefixes.reshape(len(prefixes) // group_size(len(prefixes)), -1)

        def take(rows: jax.Array) -> jax.Array:
            taken = jax.vmap(lambda own, index: own[index])(
                rows.reshape(*by_group.shape, *rows.shape[1:]), by_group
            )
            return constrain(taken.reshape(rows.shape), "batch")

        return jax.tree.map(take, self)


class Cache(NamedTuple):
    """A prefix's keys and values, with slots for those of a search."""

    past: list[KeyValues]  # each layer's [rows, H, P + slots, d]
    visible: jax.Array  # [rows, P]

    def add_slots(self, slots: int) -> "Cache":
        room = [(0, 0), (0, 0), (0, slots), (0, 0)]
        return self._replace(past=jax.tree.map(lambda array: jnp.pad(array, room), self.past))


class TextDecoder(nn.Module):
    """Reads a segment's tokens, then its top phrases, then its target."""

    spec: TextSpec = PAPER_DECODER
    dropout: float = 0.0
    runtime: Runtime = Runtime()

    def setup(self) -> None:
        self.text = TextTransformer(self.spec, self.dropout, self.runtime)
        self.project = Dense(self.spec.stack.width)
        self.phrase_mark = weight(self, "phrase_mark", (self.spec.stack.width,))

    def prefix(self, visual: jax.Array, phrases: jax.Array | None = None) -> Prefix:
        """visual [rows, N, width]; phrases [rows, k, tokens], padded with -1."""
        # Scaled to the size of word embeddings. These tokens take no text positions.
        x = self.project(visual) * self.spec.stack.width**-0.5
        visible = jnp.ones(x.shape[:2], bool)
        if phrases is not None:
            tokens = phrases.reshape(len(x), -1)
            order = jnp.argsort(tokens < 0, stable=True)  # padding last, where causality hides it
            tokens = jnp.take_along_axis(tokens, order, 1)
            words = self.text.embed(jnp.maximum(tokens, 0), order % phrases.shape[-1])
            x = jnp.concatenate([x, words + self.phrase_mark.astype(x.dtype)], 1)
            visible = jnp.concatenate([visible, tokens >= 0], 1)
        return Prefix(x, visible)

    def __call__(self, prefix: Prefix, targets: Packed) -> jax.Array:
        """Logits [B, T, vocabulary] of each video's packed targets [B, T]."""
        x = self.text.embed(jnp.asarray(targets.inputs), jnp.asarray(targets.positions))
        return self.text.logits(self.read_targets(prefix, x, targets))

    def read_targets(self, prefix: Prefix, x: jax.Array, targets: Packed) -> jax.Array:
        """The embedded targets [B, T, D] -> their last layer's outputs.

        Prefixes and targets go through the layers together, so each weight is read only once.
        """
        batch, (rows, slots) = len(x), prefix.visible.shape
        segments = rows // batch
        if isinstance(targets, Balanced):
            prefix = prefix.dealt(targets.prefixes)
        own = jnp.asarray(targets.segments)[..., None] == jnp.arange(segments)  # [B, T, S]
        sees_prefix = jnp.repeat(own, slots, -1) & prefix.visible.reshape(batch, 1, -1)
        mask = PrefixMask(segments, jnp.concatenate([sees_prefix, own_target_so_far(targets)], -1))
        x = jnp.concatenate([prefix.embedded.reshape(batch, segments * slots, -1), x], 1)
        # For rotary positions, each target directly follows its own prefix.
        in_prefixes = jnp.tile(jnp.arange(slots), (batch, segments))
        places = jnp.concatenate([in_prefixes, slots + jnp.asarray(targets.positions)], 1)
        return self.text(x, mask=mask, skip=segments * slots, positions=places)[0]

    def start(self, prefix: Prefix) -> Cache:
        """With no slots yet. Only keys and values leave, so XLA drops most of the last layer."""
        causal = np.tri(prefix.visible.shape[1], dtype=bool)[None]
        return Cache(self.text(prefix.embedded, mask=causal)[1], prefix.visible)

    def step(
        self, cache: Cache, tokens: jax.Array, position: jax.Array, ancestry: jax.Array
    ) -> tuple[jax.Array, Cache]:
        """Logits [rows, beams, vocabulary] after one more token [rows, beams].

        ancestry [rows, beams, slots] says which of the cache's slots each beam sees.
        """
        x, cache = self.read_token(cache, self.text.embed(tokens, position), position, ancestry)
        return self.text.logits(x), cache

    def read_token(
        self, cache: Cache, x: jax.Array, position: jax.Array, ancestry: jax.Array
    ) -> tuple[jax.Array, Cache]:
        """Each beam's embedded token [rows, beams, D] -> its last layer's output."""
        (rows, beams, _), before = x.shape, cache.visible.shape[1]
        sees_prefix = jnp.broadcast_to(cache.visible[:, None], (rows, beams, before))
        mask = jnp.concatenate([sees_prefix, ancestry], -1)
        slot, places = before + position * beams, jnp.full((rows, beams), before + position)
        x, past = self.text(x, past=cache.past, write_at=slot, mask=mask, positions=places)
        return x, Cache(past, cache.visible)


class Aiem(nn.Module):
    """The whole captioner. Every default is the paper's."""

    width: int = 512
    heads: int = 8
    mlp_width: int = 2816
    queries: int = 64
    reducer_layers: int = 8
    segment_layers: int = 8
    window: int = 16  # the paper's videos have as many segments
    relative: bool = False  # for streams; see `SegmentTransformer`
    online: bool = True  # False is the global model, with one target for the whole video
    text: TextSpec = PAPER_DECODER
    dropout: float = 0.0
    input_dropout: float = 0.0
    runtime: Runtime = Runtime()

    def setup(self) -> None:
        self.reducer = self.make_reducer()
        self.fuse = Dense(self.width)
        self.segments = SegmentTransformer(
            layers=self.segment_layers,
            window=self.window,
            relative=self.relative,
            causal=self.online,
            **self._shared,
        )
        self.decoder = self.make_decoder()

    @nn.nowrap
    def make_reducer(self, kind: type[TokenReducer] = TokenReducer) -> Any:
        return kind(
            layers=self.reducer_layers,
            queries=self.queries,
            input_dropout=self.input_dropout,
            **self._shared,
        )

    @nn.nowrap
    def make_decoder(self) -> Any:
        return TextDecoder(self.text, self.dropout, self.runtime)

    @property
    def _shared(self) -> dict[str, Any]:
        names = "width", "heads", "mlp_width", "dropout", "runtime"
        return {name: getattr(self, name) for name in names}

    def __call__(self, clip: Clip, retrieved: Retrieved | None, targets: Packed) -> jax.Array:
        """Logits [B, T, vocabulary]."""
        prefix, _ = self.encode(clip, retrieved, self.empty_memory(clip))
        return self.decoder(prefix, targets)

    def encode(self, clip: Clip, retrieved: Retrieved | None, memory: Any) -> tuple[Any, Any]:
        """Takes in the next S segments -> the decoder's `Prefix` for each, and the `Memory`."""
        x = self.reducer(clip.image_tokens, clip.valid)
        x, memory = self.mix_segments(x, retrieved, memory)
        return self.prefix(x, retrieved), memory

    def mix_segments(
        self, x: jax.Array, retrieved: Retrieved | None, memory: Memory
    ) -> tuple[jax.Array, Memory]:
        """The reduced tokens [B, S, N, width] are joined by one for the phrases, and look back."""
        visual, fused = x.shape[2], self.fused_phrases(retrieved)
        if fused is not None:
            x = jnp.concatenate([x, self.fuse(fused)], 2)
        return self.segments(constrain(x, "batch"), memory, visual)

    def fused_phrases(self, retrieved: Retrieved | None) -> jax.Array | None:
        """[B, S, 1, E], scaled so that each entry is near 1."""
        if retrieved is None or retrieved.fused is None:
            return None
        scaled = retrieved.fused[:, :, None] * retrieved.fused.shape[-1] ** 0.5
        return scaled.astype(self.runtime.dtype)

    def prefix(self, x: jax.Array, retrieved: Retrieved | None) -> Prefix:
        rows = x.shape[0] * x.shape[1] if self.online else len(x)
        phrases = None
        if retrieved is not None and retrieved.tokens.size:
            phrases = retrieved.tokens.reshape(rows, -1, retrieved.tokens.shape[-1])
        return self.decoder.prefix(x.reshape(rows, -1, self.width), phrases)

    @nn.nowrap
    def empty_memory(self, clip: Clip, segment_tokens: int = 0) -> Any:
        """For the start of videos that are shaped like `clip`.

        To read them in parts, give the tokens of each segment: the queries, and one if phrases
        are fused.
        """
        slots = (self.window - 1) * segment_tokens
        shape = (len(clip.valid), self.heads, slots, self.width // self.heads)
        past = [
            KeyValues(jnp.zeros(shape, self.runtime.dtype), jnp.zeros(shape, self.runtime.dtype))
            for _ in range(self.segment_layers)
        ]
        return Memory(jnp.zeros(len(clip.valid), jnp.int32), past if segment_tokens else None)
