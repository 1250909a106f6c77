"""The loss: each span's overlap with the true events, where events end, and their words."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from optax import sigmoid_binary_cross_entropy

from aiem_jax.nn.layers import Params, log_probs_of
from aiem_jax.systems.spans.finder import Frames, SpanFinder, delayed, span_lengths
from aiem_jax.systems.spans.frames import Array, Projection, Topics, frames_of
from aiem_jax.systems.spans.writer import Prompt, SentenceWriter
from aiem_jax.train.step import Loss

SPAN_WEIGHT, WORD_WEIGHT = 5.0, 0.5
END_BLUR = 0.8  # frames


class Batch(NamedTuple):
    """B crops of T frames, each beside S sentences that may come from any video."""

    rows: Array  # float16 [B, T, E]
    valid: Array  # bool [B, T]
    folds: Array  # int32 [B]
    gains: Array  # [B, T, K]: what each span would earn; see `examples.gains`
    ends: Array  # [B, T]: the distance in frames to the nearest event's end
    prompts: Prompt  # [B, S, ...]
    tokens: Array  # int32 [B, S, L]: the words and EOS, padded with -1


class Frozen(NamedTuple):
    projection: Projection
    topics: Topics | None


@dataclass(frozen=True)
class SpansObjective:
    finder: SpanFinder
    writer: SentenceWriter
    feature_width: int
    topic_width: int  # 0 without retrieval
    meaning_width: int

    def initial_params(self, key: jax.Array) -> Params:
        topics = jnp.zeros((1, 4, self.topic_width)) if self.topic_width else None
        frames = Frames(jnp.zeros((1, 4, self.feature_width)), topics, jnp.ones((1, 4), bool))
        prompt = Prompt(jnp.zeros((1, 3, self.feature_width)), jnp.zeros((1, self.meaning_width)))
        first, second = jax.random.split(key)
        # No mesh: these one-video inputs would not divide among devices.
        with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
            return {
                "finder": self.finder.init(first, frames, jnp.zeros((1, 1, 1), int))["params"],
                "decoder": self.writer.init(second, prompt, jnp.zeros((1, 1), int))["params"],
            }

    def loss(self, params: Params, frozen: Frozen, batch: Batch, key: jax.Array) -> Loss:
        first, second = jax.random.split(key)
        spans, ends = self._finding(params["finder"], frozen, batch, first)
        logits, labels, real = self.predict(params, frozen, batch, second)
        words = _mean(-log_probs_of(labels, logits), real)
        count = jnp.float32(len(batch.rows))
        metrics = {"span_loss": spans, "end_loss": ends, "word_loss": words}
        return Loss(count * (SPAN_WEIGHT * spans + ends + WORD_WEIGHT * words), count, metrics)

    def _finding(
        self, params: Params, frozen: Frozen, batch: Batch, key: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        finder, valid, length = self.finder, batch.valid, batch.valid.shape[1]
        frames = frames_of(batch.rows, valid, batch.folds, *frozen, finder.longest)
        # Each end is scored after a random wait, and most often after the full one, which decides.
        key, draw = jax.random.split(key)
        seen = jax.random.randint(draw, (*valid.shape, 1), 0, finder.lookahead * 3 // 2 + 1)
        seen = jnp.minimum(seen, finder.lookahead)
        outputs: Any = finder.apply({"params": params}, frames, seen, rngs={"dropout": key})
        logits, ended = outputs
        frame = np.arange(length)[:, None]
        inside = span_lengths(finder.lengths, finder.longest) <= frame + 1
        counts = inside & valid[..., None] & (frame + seen < length)
        spans = sigmoid_binary_cross_entropy(logits[:, :, 0], batch.gains)
        near = jnp.exp(-0.5 * jnp.square(batch.ends / END_BLUR))
        wanted = jnp.stack([delayed(near, wait) for wait in range(finder.lookahead + 1)], -1)
        return _mean(spans, counts), _mean(
            sigmoid_binary_cross_entropy(ended, wanted).mean(-1), valid
        )

    def predict(
        self, params: Params, frozen: Frozen, batch: Batch, key: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The decoder's logits [B x S, L, vocabulary], the true tokens, and which of them count."""
        prompts, labels = jax.tree.map(
            lambda array: jax.lax.collapse(array, 0, 2), (batch.prompts, batch.tokens)
        )
        real, labels = labels >= 0, jnp.maximum(labels, 0)
        inputs = jnp.pad(labels[:, :-1], [(0, 0), (1, 0)], constant_values=self.writer.ids.bos)
        variables = {"params": params["decoder"]}
        logits: Any = self.writer.apply(variables, prompts, inputs, rngs={"dropout": key})
        return logits, labels, real


def _mean(values: jax.Array, counts: jax.Array) -> jax.Array:
    return jnp.where(counts, values, 0).sum() / jnp.maximum(counts.sum(), 1)
