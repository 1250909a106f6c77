"""Which token may come next in `(start end words)+ EOS`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from aiem_jax.text.tokens import TokenIds


class Rules(NamedTuple):
    """What each row may say. All are int32 [rows]."""

    first_start: jax.Array  # time bins, as in `time_tokens.Limits`
    first_end: jax.Array
    last_end: jax.Array
    shortest: jax.Array  # tokens, EOS included
    longest: jax.Array


def allowed_tokens(
    ids: TokenIds,
    words: jax.Array,
    rules: Rules,
    before: jax.Array,
    last: jax.Array,
    position: jax.Array,
) -> jax.Array:
    """bool [rows, beams, vocabulary], after the latest tokens `before` and `last` [rows, beams].

    `words` [vocabulary] marks the ids that a sentence may use. Whatever is allowed can be
    completed within the row's `longest`.
    """
    first_start, first_end, last_end, shortest, longest = (rule[:, None] for rule in rules)
    left = longest - position  # this token included
    after_start = (last >= ids.first_time) & (before < ids.first_time)
    after_end = (last >= ids.first_time) & (before >= ids.first_time)
    after_word = last < ids.text

    may_time = after_start | (last == ids.bos) | (after_word & (left >= 4))
    may_word = after_end | (after_word & (left >= 2))
    may_stop = after_word & (position + 1 >= shortest)
    earliest = jnp.where(after_start, jnp.maximum(last - ids.first_time, first_end), first_start)

    token = jnp.arange(ids.size)
    bins = token - ids.first_time
    times = may_time[..., None] & (bins >= earliest[..., None]) & (bins <= last_end[..., None])
    return times | (may_word[..., None] & words) | (may_stop[..., None] & (token == ids.eos))
