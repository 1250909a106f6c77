"""The plan of the two-stage system, which is that of its most demanding stage."""

import functools
import math
from typing import Any

import jax
import numpy as np
from etils import epath
from jax.extend.core import Jaxpr, jaxprs_in_params
from tokenizers import Tokenizer, models

from aiem_jax.data.input_spec import InputSpec
from aiem_jax.metrics.scorer import Scorer
from aiem_jax.nn.runtime import Runtime
from aiem_jax.plan import activations
from aiem_jax.plan.estimate import Array, Memory, Plan, size_in_bytes
from aiem_jax.plan.topology import Topology
from aiem_jax.systems.aiem import sizing
from aiem_jax.systems.two_stage.assets import Assets, Facts, divided_sizes
from aiem_jax.systems.two_stage.networks import Method, rows_a_device
from aiem_jax.systems.two_stage.pipeline import every_window
from aiem_jax.systems.two_stage.rerank import Priors
from aiem_jax.systems.two_stage.segments import Segments
from aiem_jax.systems.two_stage.training import stages
from aiem_jax.systems.two_stage.training.corpus import Annotated, BlankCorpus
from aiem_jax.systems.two_stage.training.jobs import StageJob
from aiem_jax.text.vocabulary import Vocabulary
from aiem_jax.train.mesh import Shape, mesh_shape


class LargestCorpus(BlankCorpus):
    """One blank video, with as many segments, events, tokens and concepts as the config allows."""

    @classmethod
    def of(cls, settings: Any) -> "LargestCorpus":
        own, tokens = settings.two_stage, range(settings.decoder.vocabulary_size)
        tokenizer = Tokenizer(models.WordLevel({str(n): n for n in tokens}, unk_token="0"))
        spans = np.tile([0.0, 1.0], (own.pointer.most_events, 1))
        concepts = tuple(map(str, range(own.concepts.count)))
        facts = Facts((sizing.vit_spec(settings).pooled_width,), (False,), concepts, Priors((), ()))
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


class StagePlan(Plan):
    settings: Any
    objective: Any
    frozen: Any = None

    def __init__(self, job: StageJob, topology: Topology, here: bool = False) -> None:
        self.job = job
        super().__init__(job.settings.override({"compute.dtype": "float32"}), topology, 0, here)

    def _objective(self, runtime: Runtime) -> Any:
        return self.job.objective

    def _mesh_shape(self, settings: Any) -> Shape:
        return mesh_shape(settings, self.topology.devices, *divided_sizes(settings))

    def batch(self, rows: int) -> Any:
        return _with_rows(self.job.source(0), rows)

    def _unsharded(self) -> tuple[Any, Any]:
        return jax.tree.map(
            lambda a: Array(a.shape, a.dtype), self.train_step.abstract.params
        ), None

    @property
    def parameters(self) -> dict[str, int]:
        return {self.job.stage.network: sum(super().parameters.values())}

    @property
    def step_flops(self) -> float:
        traced = self._traced_gradient(self.objective, self.settings.train.batch_size)
        return product_flops(traced)


class TwoStagePlan(StagePlan):
    """As a `StagePlan`, it is the last stage's. Its figures are the most that any stage needs."""

    def __init__(
        self, settings: Any, topology: Topology, target_tokens: int = 0, here: bool = False
    ) -> None:
        """Sentences are always padded to `decoder.max_tokens`, whatever `target_tokens` is."""
        self.corpus = LargestCorpus.of(settings.override({"two_stage.stages": ""}))
        self.stages = [StagePlan(job, topology, here) for job in self.corpus.jobs()]
        super().__init__(self.stages[-1].job, topology, here)

    @property
    def parameters(self) -> dict[str, int]:
        return {name: count for stage in self.stages for name, count in stage.parameters.items()}

    @functools.cached_property
    def step_flops(self) -> float:
        return max(stage.step_flops for stage in self.stages)

    @functools.cached_property
    def _validation(self) -> int:
        """Each device holds every network whole, and scores all windows of a few videos."""
        weights = {stage.job.stage.network: stage._unsharded()[0] for stage in self.stages}
        example = every_window(self.corpus.segments("video"), self.corpus.longest)
        traced = jax.make_jaxpr(Method(self.corpus.assets.ranker()))(
            (weights["ranking"],), *_with_rows(example, activations.ROWS)
        )
        videos, _ = rows_a_device(self.topology.device.platform)
        return size_in_bytes(weights) + videos * activations.peak_bytes_per_row(traced.jaxpr)

    def memory(self, changes: dict[str, Any] | None = None) -> Memory:
        most = max((stage.memory(changes) for stage in self.stages), key=sum)
        return most._replace(outside_the_step=most.outside_the_step + self._validation)


def product_flops(jaxpr: Jaxpr) -> float:
    """Of its matrix products. XLA's own count would have only one turn of each LSTM."""
    total = 0.0
    equation: Any
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            (summed, _), _ = equation.params["dimension_numbers"]
            left, result = (own[0].aval.shape for own in (equation.invars, equation.outvars))
            total += 2 * math.prod(result) * math.prod(left[axis] for axis in summed)
        turns = equation.params["length"] if equation.primitive.name == "scan" else 1
        total += turns * sum(map(product_flops, jaxprs_in_params(equation.params)))
    return total


def _with_rows(example: Any, rows: int) -> Any:
    return jax.tree.map(lambda array: Array((rows, *array.shape), array.dtype), example)
