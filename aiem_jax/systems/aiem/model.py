"""The paper's model, over a frozen ViT's tokens: reducer, segment transformer and text decoder.

Shapes: B videos, S segments, I images a segment, M tokens an image, T packed target tokens.
The decoder's rows are the B x S segments, or the B videos of the global model.
"""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from aiem_jax.nn.attention import Mask, PrefixMask
from aiem_jax.nn.layers import Dense, KeyValues, Norm, Transformer, dropout, standardize, weight
from aiem_jax.nn.runtime import Runtime
from aiem_jax.nn.sharding import constrain
from aiem_jax.nn.text import TextSpec, TextTransformer
from aiem_jax.phrases.retrieval import Retrieved
from aiem_jax.text.packing import Balanced, group_size
from aiem_jax.text.tokens import Packed, TokenIds

# CLIP's text tower, with rows for BOS, EOS and the 33 edges of the paper's 32 time bins.
PAPER_DECODER = TextSpec(vocabulary_size=TokenIds(TextSpec.vocabulary_size, 33).size)


class Clip(NamedTuple):
    pooled: jax.Array  # [B, S, I, E], zeros past the video's end
    tokens: jax.Array | None  # [B, S, I, M, D]; None where an image is its pooled embedding alone
    valid: jax.Array  # [B, S, I], false past the video's end

    @property
    def image_tokens(self) -> jax.Array:
        return self.pooled[..., None, :] if self.tokens is None else self.tokens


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


class Memory(NamedTuple):
    """What a video carries from one segment to the next. Its size is fixed."""

    seen: jax.Array  # [B]: how many segments came before
    past: list[KeyValues] | None  # of the last few; None where a video is read all at once


class SegmentTransformer(nn.Module):
    """Tokens see their own segment and earlier ones."""

    width: int = 512
    layers: int = 8
    heads: int = 8
    mlp_width: int = 2816
    window: int = 16  # the segments that a token sees, its own included
    relative: bool = False  # positions are distances, so a video may be longer than the window
    causal: bool = True
    dropout: float = 0.0
    runtime: Runtime = Runtime()

    @nn.compact
    def __call__(
        self, x: jax.Array, memory: Memory, visual: int | None = None
    ) -> tuple[jax.Array, Memory]:
        """x [B, S, N, width], of whose N the first `visual` are not phrases -> the same shape."""
        (batch, segments, slots, width), (seen, past) = x.shape, memory
        kept = 0 if past is None else self.window - 1
        key_segment = np.repeat(np.arange(-kept, segments), slots)
        back = key_segment[kept * slots :, None] - key_segment  # [Q, K], in segments

        mask: Mask | None = None
        if self.causal:
            mask = ((back >= 0) & (back < self.window))[None]
            if past is not None:
                mask = mask & (jnp.asarray(key_segment) >= -seen[:, None, None])
        bias = None
        if self.relative:
            bias = self._relative_bias(back, slots, visual or slots)
        else:
            positions = weight(self, "positions", (self.window, 1, width), std=0.2)
            x += positions[seen[:, None] + np.arange(segments)].astype(x.dtype)

        shape = self.width, self.layers, self.heads, self.mlp_width
        stack = Transformer(*shape, dropout=self.dropout, runtime=self.runtime, name="stack")
        x, key_values = stack(x.reshape(batch, -1, width), past, mask=mask, bias=bias)
        x = Norm(name="norm")(x).reshape(batch, segments, slots, width)
        if past is not None:
            past = jax.tree.map(lambda array: array[:, :, segments * slots :], key_values)
        return x, Memory(seen + segments, past)

    def _relative_bias(self, back: np.ndarray, slots: int, visual: int) -> jax.Array:
        """[H, Q, K], by how many visual tokens a key lies before its query.

        The fused phrase token counts as its segment's last visual token.
        """
        slot = np.minimum(np.arange(back.shape[1]) % slots, visual - 1)
        offsets = back * visual + slot[: len(back), None] - slot
        every_offset = np.arange(1 - visual, self.window * visual)
        # Heads start out near-sighted to different degrees. The factor lets Adam move the table as
        # far in a few hundred steps as it moves the attention logits.
        slopes = 0.5 ** np.linspace(0, 7, self.heads)
        learned = 10 * weight(self, "relative_bias", (self.heads, len(every_offset)), std=0)
        table = learned - slopes[:, None] * np.abs(every_offset)
        return table[:, np.clip(offsets + visual - 1, 0, len(every_offset) - 1)]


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


def own_target_so_far(targets: Packed) -> jax.Array:
    """bool [B, T, T]: each token sees itself, and those before it in its segment's target."""
    segment = jnp.asarray(targets.segments)
    return (segment[:, :, None] == segment[:, None]) & jnp.tri(segment.shape[1], dtype=bool)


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
