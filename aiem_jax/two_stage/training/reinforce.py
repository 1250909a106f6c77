"""Self-critical REINFORCE with METEOR and CIDEr rewards (section 3.3).

The reward is 10 x METEOR + CIDEr-D. METEOR gets CIDEr-D's length penalty, because sentences
otherwise grow without end. In the last stage, half of the events are replaced by an overlapping
candidate. The logged `loss` of these stages is minus the mean reward.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from aiem_jax.errors import AiemError
from aiem_jax.metrics.meteor import Meteor
from aiem_jax.metrics.ngrams import Cider, length_penalty
from aiem_jax.metrics.tokenizer import tokenize
from aiem_jax.nn.layers import Params
from aiem_jax.nn.sharding import constrain
from aiem_jax.text.vocabulary import Vocabulary
from aiem_jax.two_stage.captioner import EventCaptioner
from aiem_jax.two_stage.decoder import sample_and_greedy
from aiem_jax.two_stage.layers import Loss
from aiem_jax.two_stage.settings import Reinforce

UNKNOWN = "qzxv"


class Reward:
    """Runs on the host. CIDEr's documents are the training `sentences`."""

    def __init__(
        self,
        weights: Reinforce,
        vocabulary: Vocabulary,
        sentences: Sequence[str],
        meteor: Meteor | None,
    ) -> None:
        self.weights, self.vocabulary = weights, vocabulary
        self.numbers = {sentence: number for number, sentence in enumerate(sentences)}
        self.references = [tokenize(sentence) for sentence in sentences]
        self.cider = Cider(self.references)
        self.meteor = meteor if weights.meteor else None
        self.known = {word for reference in self.references for word in reference.split()}
        self.failure: AiemError | None = None
        if self.meteor:  # Java starts now, and not while the other devices wait in a step
            self.meteor.expect([*self.references, UNKNOWN])
            self.meteor.sentence_scores([(UNKNOWN, self.references[0])])

    def __call__(self, tokens: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """tokens [B, N, L] and their references' numbers [B] -> float32 [B, N]"""
        pairs = [
            (self._sentence(row), self.references[number])
            for rows, number in zip(np.asarray(tokens), np.asarray(numbers), strict=True)
            for row in rows
        ]
        rewards = self.weights.cider * np.array([self.cider.score(*pair) for pair in pairs])
        if self.meteor:
            # METEOR is mostly recall. Left to it, sentences ramble on until they are cut off.
            fitting = np.array([length_penalty(*pair) for pair in pairs])
            try:
                rewards += self.weights.meteor * fitting * self.meteor.sentence_scores(pairs)
            except AiemError as error:  # raised from here, it would come out as a page from XLA
                self.failure, rewards = error, rewards * np.nan
        return rewards.reshape(tokens.shape[:2]).astype(np.float32)

    def _sentence(self, row: np.ndarray) -> str:
        """Sampling spells new words, and for each METEOR would read its paraphrases again."""
        text = self.vocabulary.decode(row[(row >= 0) & (row < self.vocabulary.ids.text)].tolist())
        return " ".join(word if word in self.known else UNKNOWN for word in tokenize(text).split())


@dataclass(frozen=True, eq=False)
class SelfCritical:
    """A sampled sentence is made likelier by how much it beats the greedy one."""

    model: EventCaptioner
    example: Any  # a batch, for its shapes
    reward: Reward
    length: int

    def initial_params(self, key: jax.Array) -> Params:
        """Zeros, which are quick to make: the stage before supplies the weights."""
        return jax.tree.map(jnp.zeros_like, self.model.init(key, self.example[0])["params"])

    def loss(self, params: Params, frozen: Any, batch: Any, key: jax.Array) -> Loss:
        """Its value is minus the sampled sentences' reward, which is what the logs should show."""
        view, numbers = batch
        decoder: Any = self.model.apply({"params": jax.lax.stop_gradient(params)}, view)
        words = jnp.asarray(self.reward.vocabulary.words())
        tokens = sample_and_greedy(decoder, words, self.model.ids, self.length, key)
        shape = jax.ShapeDtypeStruct(tokens.shape[:2], jnp.float32)
        # One device calls the host for the whole batch, so these are whole on every device.
        rewards = jax.pure_callback(self.reward, shape, constrain(tokens), constrain(numbers))
        sampled, greedy = constrain(rewards).T
        each: Any = self.model.apply({"params": params}, view, tokens[:, 0], method="log_probs")
        gain = ((sampled - greedy) * each.sum(1)).sum()
        return jax.lax.stop_gradient(gain) - gain - sampled.sum(), jnp.float32(len(numbers))
