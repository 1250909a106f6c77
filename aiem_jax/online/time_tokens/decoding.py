"""The compiled path from a clip's tokens to each segment's hypotheses.

Decoding may write only the target's form, with each end in the current segment. Beams are ranked by
their log-probability divided by their length.
"""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from aiem_jax.decode.beam_search import Beams, beam_search, in_groups
from aiem_jax.decode.choosing import QUANTILES
from aiem_jax.decode.grammar import Rules, allowed_tokens
from aiem_jax.nn.layers import Params
from aiem_jax.online.time_tokens.configured import ConfiguredModel
from aiem_jax.online.time_tokens.model import Cache, Clip
from aiem_jax.phrases.retrieval import NO_VIDEO, PhraseIndex, retrieve
from aiem_jax.text.tokens import TokenIds


class Weights(NamedTuple):
    params: Params
    words: Any  # bool [vocabulary]: the ids that a sentence may use
    phrases: PhraseIndex | None
    floor: Any = 0.5  # a segment is searched if its probability of speaking is above it


class Decoded(NamedTuple):
    probabilities: jax.Array  # [rows]: that an event ends in each segment
    starts: jax.Array  # [rows, QUANTILES]: the time bins of that event's start
    beams: Beams
    phrases: jax.Array | None  # [B, S, k]: rows of the phrase table, or -1


@dataclass(frozen=True)
class Decoding:
    model: ConfiguredModel
    ids: TokenIds
    retrieves: bool = True

    @property
    def group(self) -> int:
        """Rows searched together. A CPU gains little from more, and would wait for the longest."""
        return 8 if jax.default_backend() == "cpu" else 64

    @functools.partial(jax.jit, static_argnums=0)
    def __call__(
        self, weights: Weights, clip: Clip, memory: Any, rules: Rules
    ) -> tuple[Decoded, Any]:
        """Reads the clip's segments after those in `memory`, and captions each of them."""
        retrieved, batch = None, len(clip.valid)
        if weights.phrases is not None:
            videos, enabled = jnp.full(batch, NO_VIDEO), jnp.full(batch, self.retrieves)
            retrieved = retrieve(
                weights.phrases, self.model.settings.retrieval, clip.pooled, videos, enabled
            )
        model = self.model.module.bind({"params": weights.params})
        prefix, memory = model.encode(clip, retrieved, memory)
        found = self.search(weights, model.decoder.start(prefix), rules)
        rows = None if retrieved is None else retrieved.rows
        return Decoded(*found, rows), memory

    def search(
        self, weights: Weights, cache: Cache, rules: Rules
    ) -> tuple[jax.Array, jax.Array, Beams]:
        """Most segments are empty. They stop after one token; the rest are searched in groups."""
        first = self._first_token(weights, cache, len(rules.longest))
        probabilities, bins = 1 - first[:, self.ids.eos], jnp.arange(self.ids.bins)
        possible = (rules.first_start[:, None] <= bins) & (bins <= rules.last_end[:, None])
        sums = jnp.cumsum(first[:, self.ids.first_time :] * possible, 1)
        starts = jnp.argmax(sums[..., None] >= sums[:, -1:, None] * QUANTILES, 1)
        speaks = ((probabilities > weights.floor) | (rules.shortest > 1)) & (rules.longest >= 4)
        search = functools.partial(self._search_group, weights)
        return probabilities, starts, in_groups(search, (cache, rules, speaks), speaks, self.group)

    def _step(self, params: Params, *arguments: Any) -> tuple[jax.Array, Cache]:
        return self.model.module.bind({"params": params}).decoder.step(*arguments)

    def _first_token(self, weights: Weights, cache: Cache, rows: int) -> jax.Array:
        """Probabilities [rows, vocabulary] of a target's first token.

        Silence is one short hypothesis against many long ones, so a beam search would nearly always
        choose it. Its own probability decides instead.
        """
        tokens, ancestry = jnp.full((rows, 1), self.ids.bos), jnp.ones((rows, 1, 1), bool)
        logits, _ = self._step(weights.params, cache.add_slots(1), tokens, jnp.int32(0), ancestry)
        return jax.nn.softmax(logits[:, 0])

    def _search_group(self, weights: Weights, rows: tuple[Cache, Rules, jax.Array]) -> Beams:
        cache, rules, active = rows
        decode, length = self.model.settings.decode, self.model.sizes.target_length
        return beam_search(
            functools.partial(self._step, weights.params),
            cache,
            functools.partial(allowed_tokens, self.ids, weights.words),
            active,
            bos=self.ids.bos,
            eos=self.ids.eos,
            beams=decode.beams,
            length=length,
            finish_all=decode.pool_beams,
            length_penalty=decode.length_penalty,
            rules=rules,
            add_slots=type(cache).add_slots,
            late_group=self.group // 2,
        )
