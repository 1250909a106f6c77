"""The two-stage system's stages without any data, for `aiem plan`."""

import functools
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from etils import epath
from jax.extend.core import Jaxpr
from tokenizers import Tokenizer, models

from aiem_jax.backbones import pretrained
from aiem_jax.data.input_spec import InputSpec
from aiem_jax.metrics.scorer import Scorer
from aiem_jax.nn.layers import Params
from aiem_jax.nn.runtime import Runtime
from aiem_jax.text.vocabulary import Vocabulary
from aiem_jax.train.stage import Stage
from aiem_jax.two_stage.assets import Assets, Facts, divided_sizes
from aiem_jax.two_stage.networks import Method, rows_a_device
from aiem_jax.two_stage.pipeline import every_window
from aiem_jax.two_stage.rerank import Priors
from aiem_jax.two_stage.segments import Segments
from aiem_jax.two_stage.training import stages
from aiem_jax.two_stage.training.corpus import Annotated, BlankCorpus
from aiem_jax.two_stage.training.jobs import StageJob


class LargestCorpus(BlankCorpus):
    """One blank video, with as many segments, events, tokens and concepts as the config allows."""

    @classmethod
    def of(cls, settings: Any) -> "LargestCorpus":
        own, tokens = settings.two_stage, range(settings.decoder.vocabulary_size)
        tokenizer = Tokenizer(models.WordLevel({str(n): n for n in tokens}, unk_token="0"))
        spans = np.tile([0.0, 1.0], (own.pointer.most_events, 1))
        concepts = tuple(map(str, range(own.concepts.count)))
        facts = Facts(
            (pretrained.configured_vit(settings).pooled_width,), (False,), concepts, Priors((), ())
        )
        reads = InputSpec(settings.vision.name)
        assets = Assets(settings, reads, facts, Vocabulary(tokenizer.to_str(), 0))
        no_store: Any = None
        return cls(assets, no_store, [[Annotated("video", spans, ("event",) * len(spans))]], [])

    @functools.cached_property
    def longest(self) -> int:
        return self.assets.settings.time.segments

    def segments(self, name: str) -> Segments:
        time, width = self.assets.settings.time, sum(self.assets.facts.widths)
        rows = np.zeros((self.longest * time.frames_per_segment, width), np.float16)
        return self.assets.segments(rows, (self.longest + 1) * time.segment_seconds)

    def jobs(self) -> list[StageJob]:
        """One for each step: a captioner's two rewarded stages have the same."""
        planned = stages.plan(self.assets, {}, epath.Path("run"))
        jobs = (StageJob(stage, self, {}, Scorer(meteor=False)) for stage in planned)
        return list({(job.stage.network, type(job.objective)): job for job in jobs}.values())


@dataclass(frozen=True)
class PlannedStage(Stage):
    job: StageJob
    corpus: LargestCorpus

    @property
    def settings(self) -> Any:  # type: ignore[override]
        return self.job.settings.override({"compute.dtype": "float32"})

    def objective(self, runtime: Runtime) -> Any:
        return self.job.objective

    def batch_shapes(self, rows: int) -> Any:
        return _with_rows(self.job.source(0), rows)

    def divided_sizes(self) -> Any:
        return divided_sizes(self.settings)

    def parts(self, params: Params) -> Params:
        return {self.job.stage.network: params}

    def traced_validation(self, rows: int, platform: str) -> tuple[Jaxpr, int] | None:
        """Each device holds every network whole, and scores all windows of a few videos."""
        if self.job.stage.network != "ranking":
            return None
        weights = nn.unbox(jax.eval_shape(self.job.objective.initial_params, jax.random.key(0)))
        example = every_window(self.corpus.segments("video"), self.corpus.longest)
        ranker = Method(self.corpus.assets.ranker())
        traced = jax.make_jaxpr(ranker)((weights,), *_with_rows(example, rows))
        return traced.jaxpr, rows_a_device(platform)[0]


def planned_stages(settings: Any) -> list[PlannedStage]:
    corpus = LargestCorpus.of(settings.override({"two_stage.stages": ""}))
    return [PlannedStage(job, corpus) for job in corpus.jobs()]


def _with_rows(example: Any, rows: int) -> Any:
    return jax.tree.map(
        lambda array: jax.ShapeDtypeStruct((rows, *array.shape), array.dtype), example
    )
