"""The decoder that describes a span, from its own tokens and from what was retrieved for it.

Shapes: R spans, each shown by N of its frames.
"""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from aiem_jax.decode.beam_search import Beams, beam_search
from aiem_jax.nn.layers import Dense, KeyValues, dropout, standardize, weight
from aiem_jax.nn.runtime import Runtime
from aiem_jax.nn.text import TextSpec, TextTransformer
from aiem_jax.online.reducer import Array
from aiem_jax.online.spans.copying import Copying, SpokenKeys
from aiem_jax.text.tokens import TokenIds


class Prompt(NamedTuple):
    """All that is known of the spans."""

    summary: Array  # [R, 3, P]: the features' mean, their trend, and the background
    fused: Array  # [R, E]: the retrieved sentences' mean embedding, or zeros
    phrases: Array  # int32 [R, tokens]: those of the best ones, with -1 for none
    features: Array  # [R, N, P]
    tokens: Array = None  # [R, N, queries, D], from the learned reducer
    spoken: Array = None  # int32 [R, J]: the tokens of its speech, with -1 for none


class SpanPrefix(NamedTuple):
    """What the decoder reads before a sentence."""

    embedded: jax.Array  # [R, slots, D]
    visible: jax.Array  # bool [R, slots]
    added: jax.Array  # [R, 1, D], to every word
    spoken: SpokenKeys | None = None


Cache = tuple[SpanPrefix, list[KeyValues]]


class SpanDecoder(nn.Module):
    """A text transformer after a prefix. Training and search both call `prefix`."""

    spec: TextSpec
    ids: TokenIds
    dropout: float = 0.1
    input_dropout: float = 0.3
    runtime: Runtime = Runtime()
    span_frames: int = 0

    def setup(self) -> None:
        width = self.spec.stack.width
        self.text = TextTransformer(self.spec, self.dropout, self.runtime)
        self.seen, self.retrieved = Dense(width), Dense(width)
        self.copying = Copying()  # it has weights only if there is speech
        self.marks = weight(self, "marks", (2, width))
        if self.span_frames:
            self.frames, self.tokens = Dense(width), Dense(width)
            self.frame_marks = weight(self, "frame_marks", (self.span_frames, 1, width))

    def prefix(self, prompt: Prompt) -> SpanPrefix:
        """The span's summary, the fused sentences, its frames, its words and the best phrases."""
        scale = self.spec.stack.width**-0.5  # that of word embeddings
        mean, trend = prompt.summary[:, 0], prompt.summary[:, 1]  # the background is retrieval's
        seen = self.seen(dropout(self, jnp.c_[mean, 0.3 * trend], self.input_dropout))
        retrieved = self.retrieved(dropout(self, prompt.fused, self.dropout))
        parts = [jnp.stack([seen, retrieved], 1) * scale + self.marks]
        if self.span_frames:
            x = self.frames(dropout(self, prompt.features, self.input_dropout))[:, :, None]
            if prompt.tokens is not None:
                x += self.tokens(dropout(self, standardize(prompt.tokens), self.input_dropout))
            parts.append(jax.lax.collapse(x * scale + self.frame_marks, 1, 3))
        texts, spoken = prompt.phrases, None
        if prompt.spoken is not None:
            spoken = self.copying.keys(prompt.spoken, self._embedded(prompt.spoken) / scale)
            if self.spec.family != "fresh":  # one that knows no language gains little from reading
                texts = jnp.c_[prompt.spoken, texts]
        if count := texts.shape[1]:
            parts.append(self._embedded(texts))
        x = jnp.concatenate(parts, 1).astype(self.runtime.dtype)
        visible = jnp.c_[jnp.ones((len(x), x.shape[1] - count), bool), texts >= 0]
        # Every word gets the summary too, which a small decoder is slow to learn to attend to.
        return SpanPrefix(x, visible, x[:, :2].sum(1, keepdims=True), spoken)

    def _embedded(self, tokens: jax.Array) -> jax.Array:
        places = np.minimum(np.arange(tokens.shape[1]), self.spec.positions - 1)
        return self.text.embed(jnp.maximum(tokens, 0), jnp.asarray(places))

    def _logits(self, x: jax.Array, prefix: SpanPrefix) -> jax.Array:
        logits = self.text.logits(x)
        return logits if prefix.spoken is None else self.copying(logits, x, prefix.spoken)

    def __call__(self, prompt: Prompt, tokens: jax.Array) -> jax.Array:
        """Logits [R, T, vocabulary] of what follows each of `tokens` [R, T], from BOS on."""
        prefix, length = self.prefix(prompt), tokens.shape[1]
        words = self.text.embed(tokens, jnp.arange(length)) + prefix.added
        x = jnp.concatenate([prefix.embedded, words], 1)
        visible = jnp.c_[prefix.visible, jnp.ones(tokens.shape, bool)]
        x, _ = self.text(x, mask=np.tri(x.shape[1], dtype=bool) & visible[:, None])
        return self._logits(x[:, -length:], prefix)

    def search(
        self,
        prompt: Prompt,
        active: jax.Array,
        words: jax.Array,
        beams: int,
        length: int,
        length_penalty: float,
    ) -> Beams:
        """Sentences for the `active` [R] spans, of the ids that `words` [vocabulary] allows."""
        prefix = self.prefix(prompt)
        causal = np.tri(prefix.visible.shape[1], dtype=bool)
        _, past = self.text(prefix.embedded, mask=causal & prefix.visible[:, None])
        decoder, variables = self.unbind()
        is_eos = jnp.arange(self.ids.size) == self.ids.eos

        def allowed(_: None, before: jax.Array, last: jax.Array, position: jax.Array) -> jax.Array:
            return (words & (position < length - 1)) | (is_eos & (position > 0))

        def add_slots(cache: Cache, slots: int) -> Any:
            room = [(0, 0), (0, 0), (0, slots), (0, 0)]
            return cache[0], jax.tree.map(lambda array: jnp.pad(array, room), cache[1])

        return beam_search(
            lambda *state: decoder.apply(variables, *state, method="_step"),
            (prefix, past),
            allowed,
            active,
            bos=self.ids.bos,
            eos=self.ids.eos,
            beams=beams,
            length=length,
            finish_all=True,
            length_penalty=length_penalty,
            add_slots=add_slots,
        )

    def _step(
        self, cache: Cache, tokens: jax.Array, position: jax.Array, ancestry: jax.Array
    ) -> tuple[jax.Array, Cache]:
        """See `beam_search.Step`."""
        (prefix, past), beams = cache, tokens.shape[1]
        slots = prefix.visible.shape[1]
        x, past = self.text(
            self.text.embed(tokens, position) + prefix.added,
            past=past,
            write_at=slots + position * beams,
            mask=jnp.concatenate([jnp.repeat(prefix.visible[:, None], beams, 1), ancestry], -1),
            positions=jnp.full(tokens.shape, slots + position),
        )
        return self._logits(x, prefix), (prefix, past)
