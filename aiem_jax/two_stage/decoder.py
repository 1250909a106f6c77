"""The temporal attention LSTM decoder, as plain functions: forced, sampled or searched."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from aiem_jax.decode.beam_search import IMPOSSIBLE, Beams, beam_search
from aiem_jax.nn.products import matmul
from aiem_jax.nn.sharding import constrain
from aiem_jax.text.tokens import TokenIds
from aiem_jax.two_stage.layers import State, lstm_step


class LstmDecoder(NamedTuple):
    """Its weights, and the events [B] that it is to describe. Each may have N hypotheses."""

    memory: jax.Array  # [B, K, H]: the event's segments
    keys: jax.Array  # [B, K, E]
    first: jax.Array  # [B, H]
    context: jax.Array  # [B, 4H]: what all contexts add to the gates at each step
    embedding: jax.Array  # [V, E], also the output layer
    from_word: jax.Array  # [E, 4H]
    recurrent: jax.Array  # [2H, 4H]
    query: jax.Array  # [H, E]
    relevance: jax.Array  # [E]
    output: jax.Array  # [2H, E]
    bias: jax.Array  # [V]

    def start(self, hypotheses: int) -> State:
        hidden = jnp.repeat(self.first[:, None], hypotheses, 1)
        return State(constrain(hidden, "batch"), jnp.zeros_like(hidden))

    def embed(self, tokens: jax.Array) -> jax.Array:
        return self.embedding[tokens] * self.embedding.shape[1] ** 0.5

    def advance(self, state: State, word_gates: jax.Array) -> tuple[State, jax.Array]:
        """word_gates [B, N, 4H] -> the next state, and [B, N, 2H] for `logits`."""
        query = constrain(matmul(state.hidden, self.query), "batch")
        mixed = constrain(jnp.tanh(self.keys[:, None] + query[:, :, None]), "batch")
        attention = jax.nn.softmax((mixed * self.relevance).sum(-1))
        seen = (attention[..., None] * self.memory[:, None]).sum(2)
        recurrent = matmul(jnp.concatenate([state.hidden, seen], -1), self.recurrent)
        state = lstm_step(state.cell, word_gates + self.context[:, None] + recurrent)
        return state, jnp.concatenate([state.hidden, seen], -1)

    def logits(self, outputs: jax.Array) -> jax.Array:
        return matmul(matmul(outputs, self.output), self.embedding.T) + self.bias

    def next_logits(self, state: State, tokens: jax.Array) -> tuple[jax.Array, State]:
        state, outputs = self.advance(state, matmul(self.embed(tokens), self.from_word))
        return self.logits(outputs), state

    def forced(self, embedded: jax.Array) -> jax.Array:
        """Known words [B, L, E] -> [B, L, 2H]"""
        gates = matmul(embedded, self.from_word).swapaxes(0, 1)[:, :, None]
        return jax.lax.scan(self.advance, self.start(1), gates)[1][:, :, 0].swapaxes(0, 1)


def _allowed(words: jax.Array, ids: TokenIds, position: jax.Array) -> jax.Array:
    """bool [V]. A sentence has at least one token."""
    return words | ((jnp.arange(ids.size) == ids.eos) & (position > 0))


def _without_repeats(logits: jax.Array, said: jax.Array, run: int, bos: int) -> jax.Array:
    """Rules out the tokens that would repeat `run` in a row of `said` [B, N, L], latest last.

    Their probability goes to BOS, which is never allowed, so the others keep their own.
    """
    followers = said[..., run - 1 :]
    again = followers >= 0
    for back in range(1, run):
        again &= said[..., run - 1 - back : -back] == said[..., -back, None]
    blocked = jnp.put_along_axis(
        jnp.zeros(logits.shape, bool).at[..., bos].set(True),
        jnp.where(again, followers, bos),
        True,
        -1,
        inplace=False,
    )
    lost = jax.nn.logsumexp(logits, -1, where=blocked)
    return jnp.where(blocked, IMPOSSIBLE, logits).at[..., bos].set(lost)


def search(
    decoder: LstmDecoder, words: jax.Array, ids: TokenIds, beams: int, length: int, no_repeats: int
) -> Beams:
    """`words` bool [V] are the tokens that a sentence may use."""
    rows = len(decoder.first)

    def step(cache: Any, tokens: jax.Array, position: jax.Array, ancestry: jax.Array) -> Any:
        parents = ancestry.reshape(rows, beams, length, beams)[:, :, position - 1].argmax(-1)
        state, said = jax.tree.map(lambda array: array[jnp.arange(rows)[:, None], parents], cache)
        said = jnp.concatenate([said[..., 1:], tokens[..., None]], -1)
        logits, state = decoder.next_logits(state, tokens)
        if no_repeats:
            logits = _without_repeats(logits, said, no_repeats, ids.bos)
        return logits, (state, said)

    return beam_search(
        step,
        (decoder.start(beams), jnp.full((rows, beams, length), -1)),
        lambda _rules, _before, _last, position: _allowed(words, ids, position),
        jnp.ones(rows, bool),
        bos=ids.bos,
        eos=ids.eos,
        beams=beams,
        length=length,
        finish_all=False,
    )


def sample_and_greedy(
    decoder: LstmDecoder, words: jax.Array, ids: TokenIds, length: int, key: jax.Array
) -> jax.Array:
    """int32 [B, 2, length]: a sampled sentence and the greedy one, with -1 after their EOS."""

    def step(carry: tuple[State, jax.Array], position: jax.Array) -> tuple[Any, jax.Array]:
        state, last = carry
        logits, state = decoder.next_logits(state, last)
        logits = jnp.where(_allowed(words, ids, position), logits, IMPOSSIBLE)
        sampled = jax.random.categorical(jax.random.fold_in(key, position), logits[:, 0])
        tokens = jnp.stack([sampled, logits[:, 1].argmax(-1)], 1)
        over = last == ids.eos
        return (state, jnp.where(over, ids.eos, tokens)), jnp.where(over, -1, tokens)

    start = (decoder.start(2), jnp.full((len(decoder.first), 2), ids.bos, jnp.int32))
    return jax.lax.scan(step, start, jnp.arange(length))[1].transpose(1, 2, 0)
