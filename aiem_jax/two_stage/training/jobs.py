"""A stage as a job for the train loop.

A captioner's stage that is longer than `train.validate_every` keeps its best step by METEOR. Other
stages keep their last step.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
from jax.sharding import Mesh

from aiem_jax.data.order import Positions
from aiem_jax.media.grids import chunks
from aiem_jax.metrics.scorer import Scorer
from aiem_jax.nn.layers import Params
from aiem_jax.train.logs import Validation
from aiem_jax.train.mesh import place
from aiem_jax.train.step import Objective
from aiem_jax.two_stage.layers import Loss
from aiem_jax.two_stage.networks import stack
from aiem_jax.two_stage.pipeline import Pipeline
from aiem_jax.two_stage.training import measures
from aiem_jax.two_stage.training.corpus import Corpus
from aiem_jax.two_stage.training.examples import Examples
from aiem_jax.two_stage.training.reinforce import Reward, SelfCritical
from aiem_jax.two_stage.training.stages import Stage


@dataclass(frozen=True, eq=False)
class Supervised:
    """The objective of a network that has a `loss` method."""

    model: nn.Module
    example: Any  # a batch, for its shapes

    def initial_params(self, key: jax.Array) -> Params:
        return self.model.init(key, *self.example, method="loss")["params"]

    def loss(self, params: Params, frozen: Any, batch: Any, key: jax.Array) -> Loss:
        found: Any = self.model.apply(
            {"params": params}, *batch, method="loss", rngs={"dropout": key}
        )
        return found


class StageJob:
    """`weights` are those of the earlier stages, by network."""

    def __init__(
        self, stage: Stage, corpus: Corpus, weights: Mapping[str, Params], scorer: Scorer
    ) -> None:
        self.stage, self.corpus, self.weights, self.scorer = stage, corpus, weights, scorer
        self.settings, train = stage.settings, stage.settings.train
        # Validation chooses among a captioner's checkpoints, so it needs more than one.
        self.validates = bool(stage.switches and corpus.references)
        self.validates &= train.validate_every < train.steps
        self.reward: Reward | None = None
        assets = corpus.assets
        examples = Examples(corpus, {earlier.network: earlier.folder for earlier in stage.after})
        sentences = [sentence for video in corpus.videos for sentence in video.sentences]
        if self.validates:
            scorer.expect(sentences)
        self.objective: Objective
        if stage.kind in ("reinforce", "augmented"):
            keys, length = self.settings.two_stage.reinforce, self.settings.decoder.max_tokens
            self.reward = reward = Reward(keys, assets.vocabulary, sentences, scorer.meteor)
            rewarded = functools.partial(examples.rewarded, stage.switches, reward.numbers)
            self.source = examples.by_event(rewarded)
            model = assets.captioner(stage.switches)
            self.objective = SelfCritical(model, stack([self.source(0)]), reward, length)
            return
        network, self.source = {
            "concepts": (assets.feature_model("concepts"), examples.by_event(examples.concepts)),
            "context": (assets.feature_model("context"), examples.by_video(examples.context)),
            "ranking": (assets.ranker(), examples.by_video(examples.ranking)),
            "pointer": (assets.pointer(), examples.by_video(examples.pointer)),
            "cross_entropy": (
                assets.captioner(stage.switches),
                examples.by_event(functools.partial(examples.caption, stage.switches)),
            ),
        }[stage.kind]
        self.objective = Supervised(network, stack([self.source(0)]))

    def frozen(self, mesh: Mesh) -> None:
        return None

    def starting_params(self, fresh: Params) -> Params:
        """A captioner goes on from its stage before."""
        if self.stage.network not in self.weights:
            return fresh
        layout = jax.tree.map(lambda array: array.sharding, fresh)
        return place(self.weights[self.stage.network], layout)

    def batches(self, positions: Positions) -> Iterator[Any]:
        return map(stack, chunks(map(self.source, positions), len(positions.slots)))

    def flops(self, tokens: float) -> float:
        return 0.0  # not counted, and so not logged

    def validate(self, params: Params, stop: Callable[[], bool]) -> Validation | None:
        pipeline = Pipeline(self.corpus.assets, {**self.weights, self.stage.network: params})
        switches = self.stage.switches
        scores = measures.true_proposals(pipeline, self.corpus, self.scorer, switches, stop)
        return None if scores is None else Validation(scores)
