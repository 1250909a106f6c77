"""Batched beam search, to be traced inside `jax.jit`.

The key/value cache is never reordered. Step t writes each beam's keys to slots t x beams + beam,
and every beam carries the list of its ancestors' slots. So beams share their prefix, and whatever
else they have in common, without a copy.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

IMPOSSIBLE = -1e9
EARLY_STOPS = (12, 24)  # most hypotheses end by then, and each step reads all of the cache

# (cache, tokens [rows, beams], position, ancestry [rows, beams, slots]) ->
# (logits [rows, beams, vocabulary], cache)
Step = Callable[[Any, jax.Array, jax.Array, jax.Array], tuple[jax.Array, Any]]
# (the two latest tokens [rows, beams], position) -> bool [rows, beams, vocabulary]
Allowed = Callable[[jax.Array, jax.Array, jax.Array], jax.Array]


class Beams(NamedTuple):
    """Hypotheses, best first."""

    tokens: jax.Array  # [rows, beams, length], padded with EOS
    log_probs: jax.Array  # [rows, beams, length]
    scores: jax.Array  # [rows, beams]: their sum; near IMPOSSIBLE for a beam that was never used


def beam_search(
    step: Step,
    cache: Any,
    allowed: Allowed,
    active: jax.Array,
    *,
    bos: int,
    eos: int,
    beams: int,
    length: int,
    finish_all: bool,
    add_slots: Callable[[Any, int], Any] | None = None,
) -> Beams:
    """Searches the rows that are `active` [rows]; the others come back as a lone EOS.

    A score only falls as a hypothesis grows, so once the best one has finished nothing can
    overtake it. The search then stops, unless `finish_all` asks for every beam.

    The cache has length x beams slots, or starts with none if `add_slots` can lengthen it.
    """
    rows = len(active)
    start = Beams(
        jnp.full((rows, beams, length), eos),
        jnp.zeros((rows, beams, length)),
        jnp.broadcast_to(jnp.where(jnp.arange(beams) == 0, 0.0, IMPOSSIBLE), (rows, beams)),
    )
    latest = jnp.broadcast_to(jnp.where(active, bos, eos)[:, None, None], (rows, beams, 2))
    ancestry = jnp.zeros((rows, beams, length, beams), bool)

    def unfinished(stop: int, state: tuple[Any, ...]) -> jax.Array:
        position, found, latest, *_ = state
        growing = (latest[..., 1] != eos) & (found.scores > IMPOSSIBLE / 2)
        return (position < stop) & (growing if finish_all else growing[:, 0]).any()

    def grow(stop: int, state: tuple[Any, ...]) -> tuple[Any, ...]:
        position, found, latest, ancestry, cache = state
        before, last = latest[..., 0], latest[..., 1]
        ancestry = ancestry.at[:, :, position].set(jnp.eye(beams, dtype=bool))
        logits, cache = step(cache, last, position, ancestry[:, :, :stop].reshape(rows, beams, -1))
        log_probs = jnp.where(
            allowed(before, last, position), jax.nn.log_softmax(logits), IMPOSSIBLE
        )
        # Each beam offers its own best tokens; a finished one offers only to stay as it is.
        offers, words = jax.lax.top_k(log_probs.reshape(rows * beams, -1), beams)
        finished = (last == eos).reshape(-1, 1)
        offers = jnp.where(finished, jnp.where(jnp.arange(beams) == 0, 0.0, IMPOSSIBLE), offers)
        words = jnp.where(finished, eos, words)
        totals = (found.scores.reshape(-1, 1) + offers).reshape(rows, -1)
        scores, chosen = jax.lax.top_k(totals, beams)

        row, parent = jnp.arange(rows)[:, None], chosen // beams
        word, offer = (array.reshape(rows, -1)[row, chosen] for array in (words, offers))
        found = Beams(
            found.tokens[row, parent].at[:, :, position].set(word),
            found.log_probs[row, parent].at[:, :, position].set(offer),
            scores,
        )
        latest = jnp.stack([last[row, parent], word], -1)
        return position + 1, found, latest, ancestry[row, parent], cache

    state: Any = (jnp.int32(0), start, latest, ancestry)
    stops = [stop for stop in EARLY_STOPS if add_slots and 3 * stop < 2 * length] + [length]
    for reached, stop in itertools.pairwise([0, *stops]):
        if add_slots:
            cache = add_slots(cache, (stop - reached) * beams)
        loop = functools.partial(unfinished, stop), functools.partial(grow, stop)
        *state, cache = jax.lax.while_loop(*loop, (*state, cache))
    return state[1]
