"""The decoder that words a span, from its frames and from what was retrieved for it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from aiem_jax.decode.beam_search import Beams, beam_search
from aiem_jax.nn.layers import Dense, KeyValues, dropout, weight
from aiem_jax.nn.runtime import Runtime
from aiem_jax.nn.text import TextSpec, TextTransformer
from aiem_jax.systems.spans.frames import Array
from aiem_jax.text.tokens import TokenIds

PREFIX = 2  # tokens: what is seen, and what is retrieved


class Prompt(NamedTuple):
    """Of R spans."""

    summary: Array  # [R, 3, P]: see `frames.summary`
    meaning: Array  # [R, E]: the retrieved sentences' expected embedding, or zeros


class SentenceWriter(nn.Module):
    spec: TextSpec
    ids: TokenIds
    dropout: float = 0.1
    input_dropout: float = 0.3
    runtime: Runtime = Runtime()

    def setup(self) -> None:
        width = self.spec.stack.width
        self.text = TextTransformer(self.spec, self.dropout, self.runtime)
        self.seen, self.retrieved = Dense(width), Dense(width)
        self.marks = weight(self, "marks", (PREFIX, width))

    def prefix(self, prompt: Prompt) -> jax.Array:
        """[R, PREFIX, D], at the size of word embeddings. The background is left to retrieval."""
        mean, trend = prompt.summary[:, 0], prompt.summary[:, 1]
        seen = self.seen(dropout(self, jnp.c_[mean, 0.3 * trend], self.input_dropout))
        retrieved = self.retrieved(dropout(self, prompt.meaning, self.dropout))
        x = jnp.stack([seen, retrieved], 1) * self.spec.stack.width**-0.5
        return (x + self.marks).astype(self.runtime.dtype)

    def _embed(self, prefix: jax.Array, tokens: jax.Array, positions: jax.Array) -> jax.Array:
        # Every word gets the span too, which a small decoder is slow to learn to attend to.
        return self.text.embed(tokens, positions) + prefix.sum(1, keepdims=True)

    def __call__(self, prompt: Prompt, tokens: jax.Array) -> jax.Array:
        """Logits [R, T, vocabulary] of what follows each of `tokens` [R, T], from BOS on."""
        prefix, length = self.prefix(prompt), tokens.shape[1]
        x = jnp.concatenate([prefix, self._embed(prefix, tokens, jnp.arange(length))], 1)
        x, _ = self.text(x, mask=np.tri(PREFIX + length, dtype=bool)[None])
        return self.text.logits(x[:, PREFIX:])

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
        _, past = self.text(prefix, mask=np.tri(PREFIX, dtype=bool)[None])
        writer, variables = self.unbind()
        is_eos = jnp.arange(self.ids.size) == self.ids.eos

        def allowed(_: None, before: jax.Array, last: jax.Array, position: jax.Array) -> jax.Array:
            return (words & (position < length - 1)) | (is_eos & (position > 0))

        def add_slots(cache: tuple[jax.Array, list[KeyValues]], slots: int) -> object:
            room = [(0, 0), (0, 0), (0, slots), (0, 0)]
            return cache[0], jax.tree.map(lambda array: jnp.pad(array, room), cache[1])

        return beam_search(
            lambda *state: writer.apply(variables, *state, method="step"),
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

    def step(
        self,
        cache: tuple[jax.Array, list[KeyValues]],
        tokens: jax.Array,
        position: jax.Array,
        ancestry: jax.Array,
    ) -> tuple[jax.Array, tuple[jax.Array, list[KeyValues]]]:
        """See `beam_search.Step`."""
        prefix, past = cache
        mask = jnp.pad(ancestry, [(0, 0), (0, 0), (PREFIX, 0)], constant_values=True)
        slot = PREFIX + position * tokens.shape[1]
        x = self._embed(prefix, tokens, position)
        places = jnp.full(tokens.shape, PREFIX + position)  # for rotary positions
        x, past = self.text(x, past=past, write_at=slot, mask=mask, positions=places)
        return self.text.logits(x), (prefix, past)
