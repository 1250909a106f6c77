"""Batched beam search, to be traced inside `jax.jit`.

The key/value cache is never reordered. Step t writes each beam's keys to slots t x beams + beam,
and every beam carries the list of its ancestors' slots. So beams share their prefix, and whatever
else they have in common, without a copy.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp

T = TypeVar("T")
U = TypeVar("U")

IMPOSSIBLE = -1e9
BLOCK = 128  # vocabularies are multiples of it
EARLY_STOPS = (12, 24)  # most hypotheses end by then, and each step reads all of the cache

# (cache, tokens [rows, beams], position, ancestry [rows, beams, slots]) ->
# (logits [rows, beams, vocabulary], cache)
Step = Callable[[Any, jax.Array, jax.Array, jax.Array], tuple[jax.Array, Any]]
# (the rows' rules, the two latest tokens [rows, beams], position) -> bool [rows, beams, vocabulary]
Allowed = Callable[[Any, jax.Array, jax.Array, jax.Array], jax.Array]


class Beams(NamedTuple):
    """Hypotheses, best first."""

    tokens: jax.Array  # [rows, beams, length], padded with EOS
    log_probs: jax.Array  # [rows, beams, length]
    scores: jax.Array  # [rows, beams]: their sum; near IMPOSSIBLE for a beam that was never used


class _Search(NamedTuple):
    """All of it is by row."""

    found: Beams
    latest: jax.Array  # [rows, beams, 2]
    ancestry: jax.Array  # [rows, beams, length, beams]
    cache: Any
    rules: Any


def in_groups(function: Callable[[T], U], by_row: T, busy: jax.Array, size: int) -> U:
    """Gives `function` at most `size` rows at a time, with the `busy` [rows] ones together."""
    rows = len(busy)
    if rows <= size:
        return function(by_row)
    order = jnp.argsort(~busy, stable=True)
    groups = jnp.pad(order, (0, -rows % size), "edge").reshape(-1, size)
    done = jax.lax.map(lambda own: function(jax.tree.map(lambda a: a[own], by_row)), groups)
    return jax.tree.map(lambda a: jax.lax.collapse(a, 0, 2)[jnp.argsort(order)], done)


def largest(values: jax.Array, k: int) -> tuple[jax.Array, jax.Array]:
    """`jax.lax.top_k` of [rows, N], but it looks only in the k blocks with the largest maxima."""
    rows, count = values.shape
    if count % BLOCK or count <= 2 * k * BLOCK:
        return jax.lax.top_k(values, k)
    blocks = values.reshape(rows, -1, BLOCK)
    best = jnp.sort(jax.lax.top_k(blocks.max(-1), k)[1])  # so that ties go to the first
    top, places = jax.lax.top_k(blocks[jnp.arange(rows)[:, None], best].reshape(rows, -1), k)
    return top, jnp.take_along_axis(best, places // BLOCK, 1) * BLOCK + places % BLOCK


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
    length_penalty: float = 0.0,
    rules: Any = None,
    add_slots: Callable[[Any, int], Any] | None = None,
    late_group: int = 1 << 30,
) -> Beams:
    """Searches the rows that are `active` [rows]; the others come back as a lone EOS.

    Hypotheses are ranked by their score over their length to the power `length_penalty`. Without
    that, a score only falls as a hypothesis grows, so once the best one has finished nothing can
    overtake it. The search then stops, unless `finish_all` asks for every beam.

    The cache has length x beams slots, or starts with none if `add_slots` can lengthen it. It then
    grows in stages, and after the first the unfinished rows go on in groups of `late_group`.
    """

    def unfinished(search: _Search) -> jax.Array:
        growing = (search.latest[..., 1] != eos) & (search.found.scores > IMPOSSIBLE / 2)
        return growing.any(1) if finish_all or length_penalty else growing[:, 0]

    def grow(stop: int, state: tuple[jax.Array, _Search]) -> tuple[jax.Array, _Search]:
        position, (found, latest, ancestry, cache, rules) = state
        rows, before, last = len(latest), latest[..., 0], latest[..., 1]
        ancestry = ancestry.at[:, :, position].set(jnp.eye(beams, dtype=bool))
        logits, cache = step(cache, last, position, ancestry[:, :, :stop].reshape(rows, beams, -1))
        logits = jax.lax.optimization_barrier(logits)  # a CPU is slower if it fuses the softmax in
        log_probs = jnp.where(
            allowed(rules, before, last, position), jax.nn.log_softmax(logits), IMPOSSIBLE
        )
        # Each beam offers its own best tokens; a finished one offers only to stay as it is.
        offers, words = largest(log_probs.reshape(rows * beams, -1), beams)
        finished = (last == eos).reshape(-1, 1)
        offers = jnp.where(finished, jnp.where(jnp.arange(beams) == 0, 0.0, IMPOSSIBLE), offers)
        words = jnp.where(finished, eos, words)
        totals = found.scores.reshape(-1, 1) + offers
        lengths = 1 + (found.tokens != eos).sum(-1).reshape(-1, 1)
        _, chosen = jax.lax.top_k((totals / lengths**length_penalty).reshape(rows, -1), beams)

        row, parent = jnp.arange(rows)[:, None], chosen // beams
        word, offer, scores = (a.reshape(rows, -1)[row, chosen] for a in (words, offers, totals))
        found = Beams(
            found.tokens[row, parent].at[:, :, position].set(word),
            found.log_probs[row, parent].at[:, :, position].set(offer),
            scores,
        )
        latest = jnp.stack([last[row, parent], word], -1)
        return position + 1, _Search(found, latest, ancestry[row, parent], cache, rules)

    def run(reached: int, stops: list[int], search: _Search) -> Beams:
        stop, *later = stops
        if add_slots:
            search = search._replace(cache=add_slots(search.cache, (stop - reached) * beams))
        _, search = jax.lax.while_loop(
            lambda state: (state[0] < stop) & unfinished(state[1]).any(),
            functools.partial(grow, stop),
            (jnp.int32(reached), search),
        )
        if not later:
            return search.found

        def finish(group: _Search) -> Beams:
            go_on = functools.partial(run, stop, later)
            return jax.lax.cond(unfinished(group).any(), go_on, lambda done: done.found, group)

        return in_groups(finish, search, unfinished(search), late_group)

    rows = len(active)
    start = Beams(
        jnp.full((rows, beams, length), eos),
        jnp.zeros((rows, beams, length)),
        jnp.broadcast_to(jnp.where(jnp.arange(beams) == 0, 0.0, IMPOSSIBLE), (rows, beams)),
    )
    latest = jnp.broadcast_to(jnp.where(active, bos, eos)[:, None, None], (rows, beams, 2))
    ancestry = jnp.zeros((rows, beams, length, beams), bool)
    stops = [stop for stop in EARLY_STOPS if add_slots and 3 * stop < 2 * length] + [length]
    return run(0, stops, _Search(start, latest, ancestry, cache, rules))
