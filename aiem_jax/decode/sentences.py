"""Writes and scores sentences after a prompt, to be traced inside `jax.jit`.

A prompt is read once. Beams and scored sentences all attend to that one copy of its keys.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from aiem_jax.decode.beam_search import IMPOSSIBLE, Beams, beam_search
from aiem_jax.nn.layers import KeyValues, Params, log_probs_of
from aiem_jax.nn.runtime import WIDE_VECTORS
from aiem_jax.nn.vision_language import PADDING, Decoder


class Prompt(NamedTuple):
    """A prompt that has been read, up to its last token."""

    cache: list[KeyValues]
    real: jax.Array  # bool [B, T]: the slots of the cache that are not padding
    last: jax.Array  # [B]


def compiler_options() -> dict[str, Any]:
    """For the outermost `jax.jit` around a search.

    A CPU then compiles each sum as one plain loop, which reads weights as fast as memory gives
    them. By default it divides sums or hands them to a library, at a third of that speed.
    """
    if jax.default_backend() != "cpu":
        return {}
    return WIDE_VECTORS | {
        "xla_disable_hlo_passes": "tree_reduction_rewriter",
        "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    }


def read_prompt(
    decoder: Decoder,
    variables: Params,
    ids: jax.Array,
    image_tokens: jax.Array | None,
    branches: jax.Array | None = None,
) -> Prompt:
    """Ids [B, T] may be padded anywhere but in their last column. Image tokens are [B, M, D]."""
    before = jnp.asarray(ids).at[:, -1].set(PADDING)
    _, cache = decoder.apply(variables, before, image_tokens, branches=branches, method="read")
    return Prompt(cache, before >= 0, ids[:, -1])  # type: ignore[arg-type]


def _following(
    decoder: Decoder,
    variables: Params,
    prompt: Prompt,
    ids: jax.Array,
    offsets: jax.Array,
    sees: jax.Array,
    **inputs: Any,
) -> tuple[jax.Array, list[KeyValues]]:
    """Logits after ids [B, N], which stand `offsets` after the prompt and see `sees` [B, N, K]."""
    real = jnp.broadcast_to(prompt.real[:, None], (*ids.shape, prompt.real.shape[1]))
    positions = real.sum(-1) + offsets
    mask = jnp.concatenate([real, sees], -1)
    return decoder.apply(variables, ids, mask=mask, positions=positions, **inputs)  # type: ignore[return-value]


def _one_stop(logits: jax.Array, stops: Sequence[int]) -> jax.Array:
    """The chances of all `stops` are gathered in the first of them."""
    ending, words = jax.nn.logsumexp(logits[..., np.array(stops)], -1), jnp.arange(logits.shape[-1])
    others = jnp.where(jnp.isin(words, np.array(stops)), IMPOSSIBLE, logits)
    return jnp.where(words == stops[0], ending[..., None], others)


def search(
    decoder: Decoder,
    variables: Params,
    prompt: Prompt,
    stops: Sequence[int],
    *,
    beams: int = 1,
    length: int = 24,
    length_penalty: float = 0.0,
    limit: jax.Array | None = None,
) -> Beams:
    """Each row's likeliest answers, padded with the first of `stops`. One beam is greedy.

    A `limit` below `length` ends them after so many tokens, with no new program.
    """
    rows, read = prompt.real.shape

    def step(cache: Any, tokens: jax.Array, at: jax.Array, ancestry: jax.Array) -> Any:
        inputs = {"past": cache, "write_at": read + at * beams}
        # Or a CPU would widen all weights to float32 once, before the loop, and keep that copy.
        weights, tokens = jax.lax.optimization_barrier((variables, tokens))
        logits, cache = _following(decoder, weights, prompt, tokens, at, ancestry, **inputs)
        return _one_stop(logits, stops), cache

    def allowed(rules: None, before: jax.Array, last: jax.Array, at: jax.Array) -> jax.Array:
        ends = jnp.arange(decoder.spec.vocabulary_size) == stops[0]
        return jnp.array(True) if limit is None else ends | (at < limit)

    room = [(0, 0), (0, 0), (0, length * beams), (0, 0)]
    return beam_search(
        step,
        jax.tree.map(lambda a: jnp.pad(a.astype(decoder.runtime.dtype), room), prompt.cache),
        allowed,
        jnp.ones(rows, bool),
        bos=prompt.last,  # type: ignore[arg-type]
        eos=stops[0],
        beams=beams,
        length=length,
        finish_all=True,
        length_penalty=length_penalty,
    )


def score(
    decoder: Decoder,
    variables: Params,
    prompt: Prompt,
    stops: Sequence[int],
    tokens: jax.Array,
    offsets: jax.Array,
) -> jax.Array:
    """Log-probabilities [B, N] of several answers that are packed in each row of tokens [B, N].

    `offsets` [B, N] count from 0 in each answer.
    """
    ids = jnp.where(offsets == 0, prompt.last[:, None], jnp.roll(tokens, 1, 1))
    logits = packed_logits(decoder, variables, prompt, ids, offsets)
    return log_probs_of(tokens, _one_stop(logits, stops))


def packed_logits(
    decoder: Decoder,
    variables: Params,
    prompt: Prompt,
    ids: jax.Array,
    offsets: jax.Array,
    words: jax.Array | None = None,
) -> jax.Array:
    """Of all words or of some, after each of ids [B, N]. Those are packed as for `score`."""
    slots = jnp.arange(ids.shape[1])
    sees = (slots <= slots[:, None]) & (slots >= (slots - offsets)[..., None])
    inputs = {"past": prompt.cache, "words": words}
    return _following(decoder, variables, prompt, ids, offsets, sees, **inputs)[0]
