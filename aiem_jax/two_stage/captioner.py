"""The intra-event and inter-event captioners (section 2). The view decides which one this is.

The contexts are projected and summed, and enter every step of the decoder. The decoder attends to
32 evenly spread segments, and writes BPE tokens.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp

from aiem_jax.decode.beam_search import Beams
from aiem_jax.nn.layers import Dense, dropout, log_probs_of, standardize, weight
from aiem_jax.nn.sharding import constrain
from aiem_jax.text.tokens import TokenIds
from aiem_jax.two_stage.contexts import Chain, View
from aiem_jax.two_stage.decoder import LstmDecoder, search
from aiem_jax.two_stage.layers import Loss, Lstm, matrix


class EventCaptioner(nn.Module):
    width: int
    embedding: int
    ids: TokenIds
    dropout: float

    @nn.compact
    def __call__(self, view: View) -> LstmDecoder:
        """From a batch of views, a decoder that is ready for the first word."""
        width, narrow = self.width, self.embedding
        table = weight(self, "embedding", (self.ids.size, narrow), ("vocabulary", "embed"), 0.05)

        def project(name: str, features: jax.Array) -> jax.Array:
            return Dense(width, name=name)(dropout(self, features, self.dropout))

        def encode(name: str, chain: Chain) -> jax.Array:
            events = project(f"{name}_events", jnp.asarray(chain.events))
            if chain.places is not None:
                events += Dense(width, name=f"{name}_places")(jnp.asarray(chain.places))
            if chain.said is not None:
                spoken = chain.said[..., None] >= 0
                total = (table[chain.said] * spoken).sum(2) * narrow**0.5
                events += project("sentences", total / jnp.sqrt(jnp.maximum(spoken.sum(2), 1)))
            states = Lstm(width, name=f"{name}_lstm")(events, jnp.asarray(chain.valid))
            # A fresh LSTM's states are faint, and the decoder would learn to do without them.
            return Dense(width, name=name)(standardize(states[:, -1]))

        memory = project("inside", jnp.asarray(view.inside))
        summary = memory.mean(1)
        if view.place is not None:
            summary += Dense(width, name="place")(view.place / 4)
        for name, features in (("local", view.local), ("global", view.rest)):
            if features is not None:
                summary += project(name, jnp.asarray(features))
        for name, chain in (("earlier", view.earlier), ("later", view.later)):
            if chain is not None:
                summary += encode(name, chain)
        return LstmDecoder(
            memory=constrain(memory, "batch"),
            keys=constrain(Dense(narrow, name="keys")(memory), "batch"),
            first=constrain(jnp.tanh(Dense(width, name="first")(summary)), "batch"),
            context=Dense(4 * width, ("embed", "mlp"), name="context")(summary),
            embedding=table,
            from_word=matrix(self, "from_word", narrow, 4 * width, wide=True),
            recurrent=matrix(self, "recurrent", 2 * width, 4 * width, wide=True),
            query=matrix(self, "query", width, narrow),
            relevance=weight(self, "relevance", (narrow,), std=narrow**-0.5),
            output=matrix(self, "output", 2 * width, narrow),
            bias=weight(self, "bias", (self.ids.size,), ("vocabulary",), 0),
        )

    def log_probs(self, view: View, tokens: jax.Array) -> jax.Array:
        """[B, L]: of each of `tokens` [B, L] after those before it; 0 where a token is -1."""
        decoder = self(view)
        before = jnp.pad(tokens[:, :-1], [(0, 0), (1, 0)], constant_values=self.ids.bos)
        outputs = decoder.forced(dropout(self, decoder.embed(before), self.dropout))
        logits = decoder.logits(dropout(self, outputs, self.dropout))
        return jnp.where(tokens >= 0, log_probs_of(tokens, logits), 0)

    def loss(self, view: View, tokens: jax.Array) -> Loss:
        return -self.log_probs(view, tokens).sum(), (tokens >= 0).sum(dtype=jnp.float32)

    def best(self, view: View, words: jax.Array, beams: int, length: int, no_repeats: int) -> Beams:
        return search(self(view), words, self.ids, beams, length, no_repeats)
