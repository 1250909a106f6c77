"""The compiled path from a clip's tokens to each segment's hypotheses."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from aiem_jax.inference.beam_search import Beams, beam_search
from aiem_jax.inference.grammar import Rules, allowed_tokens
from aiem_jax.models.aiem import Aiem, Clip, Memory
from aiem_jax.models.decoder import Cache, Prefix
from aiem_jax.models.frames import by_segment
from aiem_jax.models.layers import Params
from aiem_jax.models.retrieval import NO_VIDEO, PhraseIndex, retrieve
from aiem_jax.text.tokens import TokenIds


class Weights(NamedTuple):
    params: Params
    words: Any  # bool [vocabulary]: the ids that a sentence may use
    phrases: PhraseIndex | None


class Decoded(NamedTuple):
    beams: Beams
    phrases: jax.Array | None  # [B, S, k]: rows of the phrase table, or -1


@dataclass(frozen=True)
class Decoding:
    model: Aiem
    ids: TokenIds
    retrieves: bool = True

    @property
    def group(self) -> int:
        """Rows searched together. A CPU gains little from more, and would wait for the longest."""
        return 8 if jax.default_backend() == "cpu" else 64

    @functools.partial(jax.jit, static_argnums=0)
    def __call__(
        self, weights: Weights, clip: Clip, memory: Memory, rules: Rules
    ) -> tuple[Decoded, Memory]:
        """Reads the clip's segments after those in `memory`, and captions each of them."""
        retrieved, batch = None, len(clip.valid)
        if weights.phrases is not None:
            videos, enabled = jnp.full(batch, NO_VIDEO), jnp.full(batch, self.retrieves)
            retrieved = retrieve(
                weights.phrases, self.model.settings.retrieval, clip.pooled, videos, enabled
            )
        prefix, memory = self.model.bind({"params": weights.params}).read(clip, retrieved, memory)
        time = self.model.settings.time
        frames = by_segment(prefix.frames, time.frames_per_segment, time.window_frames)
        beams = self.search(weights, prefix._replace(frames=frames), rules)
        rows = None if retrieved is None else retrieved.rows
        return Decoded(beams, rows), memory

    def search(self, weights: Weights, prefix: Prefix, rules: Rules) -> Beams:
        """Most segments are empty. They stop after one token; the rest are searched in groups."""
        speaks = self._speaks(weights, prefix, rules)
        rows = len(speaks)
        if rows <= self.group:
            return self._search_group(weights, prefix, rules, speaks)
        order = jnp.argsort(~speaks, stable=True)
        places = jnp.arange(rows + -rows % self.group).reshape(-1, self.group)

        def search(places: jax.Array) -> Beams:
            chosen = order[jnp.minimum(places, rows - 1)]
            some, their_rules = jax.tree.map(lambda array: array[chosen], (prefix, rules))
            return self._search_group(weights, some, their_rules, speaks[chosen] & (places < rows))

        found = jax.lax.map(search, places)
        return jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[jnp.argsort(order)], found)

    def _step(self, params: Params, *arguments: Any) -> tuple[jax.Array, Cache]:
        return self.model.bind({"params": params}).decoder.step(*arguments)

    def _speaks(self, weights: Weights, prefix: Prefix, rules: Rules) -> jax.Array:
        """bool [rows].

        Silence is one short hypothesis against many long ones, so a beam search would nearly always
        choose it. Its own probability decides instead.
        """
        rows = len(prefix.visible)
        tokens, ancestry = jnp.full((rows, 1), self.ids.bos), jnp.ones((rows, 1, 1), bool)
        logits, _ = self._step(
            weights.params, Cache.of(prefix).add_slots(1), tokens, jnp.int32(0), ancestry
        )
        silence = jax.nn.softmax(logits[:, 0])[:, self.ids.eos]
        wants = (silence < self.model.settings.decode.silence) | (rules.shortest > 1)
        return wants & (rules.longest >= 4)

    def _search_group(
        self, weights: Weights, prefix: Prefix, rules: Rules, active: jax.Array
    ) -> Beams:
        decode, length = self.model.settings.decode, self.model.sizes.target_length
        return beam_search(
            functools.partial(self._step, weights.params),
            Cache.of(prefix),
            functools.partial(allowed_tokens, self.ids, weights.words, rules),
            active,
            bos=self.ids.bos,
            eos=self.ids.eos,
            beams=decode.beams,
            length=length,
            finish_all=decode.pool_beams,
            add_slots=Cache.add_slots,
        )
