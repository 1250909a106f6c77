"""What a config needs on a topology, from shapes alone: no accelerator, weights or data."""

import dataclasses
import functools
import itertools
import math
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
from jax.extend.core import Jaxpr

from aiem_jax.backbones import pretrained
from aiem_jax.errors import AiemError
from aiem_jax.nn.layers import Params
from aiem_jax.nn.runtime import Runtime
from aiem_jax.nn.sharding import MESH_AXES
from aiem_jax.phrases.retrieval import PhraseIndex
from aiem_jax.plan import activations
from aiem_jax.plan.targets import tracing_for
from aiem_jax.plan.topology import Topology
from aiem_jax.settings import Settings
from aiem_jax.systems.aiem import flops, sizing
from aiem_jax.systems.aiem.batch import Batch
from aiem_jax.systems.aiem.configured import ConfiguredModel, Sizes
from aiem_jax.systems.aiem.objective import Captioning, Frozen
from aiem_jax.text.time_tokens import time_format
from aiem_jax.text.tokens import TokenIds
from aiem_jax.train.mesh import Shape, abstract_mesh, batch_sharding, make_mesh, mesh_shape
from aiem_jax.train.spare_memory import BATCHES_AHEAD
from aiem_jax.train.step import TrainStep

Array: Any = jax.ShapeDtypeStruct
MARGIN = 0.6  # of the gradients and activations; tests/plan/test_plan.py holds it against XLA


def usual_target_tokens(settings: Settings) -> int:
    """Of a row of the batch. In pretraining, the most that the settings allow."""
    pretrain, segments = settings.pretrain, settings.time.segments
    if pretrain.stage == "none":
        balanced = settings.time.format == "video" and settings.time.online
        return (10 if balanced else 18) * segments  # as YouCook2 needs
    return pretrain.most_images * (pretrain.caption_tokens + 2) + segments


def assumed_sizes(settings: Settings, target_tokens: int = 0) -> tuple[TokenIds, Sizes]:
    """Without any data: the largest vocabulary, and so many tokens in a row of the batch."""
    decoder, tokens = settings.decoder, target_tokens or usual_target_tokens(settings)
    tower = pretrained.text_spec(decoder.name) if decoder.name else decoder
    ids = TokenIds(tower.vocabulary_size, time_format(settings.time).bins)
    return ids, sizing.sizes_of(settings, ids, min(decoder.max_tokens, tokens), tokens)


class Memory(NamedTuple):
    """Bytes on the fullest device."""

    weights_and_optimizer: int
    frozen: int  # the phrase table, and the ViT if it runs in the step
    batch: int
    gradients: int  # and the weights as they are computed with: gathered, or in bfloat16
    activations: int
    margin: int  # for a compiler that keeps more of those two alive than is estimated
    outside_the_step: int

    @property
    def total(self) -> int:
        return sum(self)


class Plan:
    def __init__(
        self, settings: Settings, topology: Topology, target_tokens: int = 0, here: bool = False
    ) -> None:
        """With `here`, the mesh is of this machine's devices. cuDNN is lowered only on such."""
        self.settings, self.topology = settings, topology
        self.ids, self.sizes = assumed_sizes(settings, target_tokens)
        self.vit_spec = sizing.vit_spec(settings)
        self.runtime = Runtime.of(settings.compute, topology.device)
        self.objective = self._objective(self.runtime)
        self.shape = self._mesh_shape(settings)
        self.mesh: Any = make_mesh(self.shape) if here else abstract_mesh(self.shape)
        with tracing_for(topology.device):
            self.train_step = TrainStep(self.objective, settings, self.mesh)
        self._activations = functools.cache(self._trace)

    @functools.cached_property
    def vit(self) -> Params:
        plain = ConfiguredModel(self.settings, self.sizes)  # no runtime changes a shape
        return nn.unbox(Captioning(plain, self.vit_spec).abstract_vit())

    def traced_step(self) -> Any:
        """The whole sharded step as it would run there. Its `lower` takes `lowering_platforms`."""
        rows = batch_sharding(self.mesh)
        batch = self.batch(self.settings.train.batch_size)
        batch = jax.tree.map(lambda array: array.update(sharding=rows), batch)
        with tracing_for(self.topology.device):
            step: Any = self.train_step.step
            return step.trace(self.train_step.abstract, self.frozen, batch)

    def _objective(self, runtime: Runtime) -> Captioning:
        in_step = None if self.settings.data.store_tokens else self.vit_spec
        return Captioning(ConfiguredModel(self.settings, self.sizes, runtime), in_step)

    def _mesh_shape(self, settings: Settings) -> Shape:
        return mesh_shape(settings, self.topology.devices, *self.objective.divided_sizes())

    @property
    def parameters(self) -> dict[str, int]:
        """Of each trained part."""
        return {name: _count(part) for name, part in self.train_step.abstract.params.items()}

    @property
    def frozen_parameters(self) -> int:
        return _count(self.vit)

    @property
    def step_flops(self) -> float:
        tokens = self.settings.train.batch_size * self.sizes.packed_length
        return flops.step_flops(self.settings, self.sizes, tokens, self.objective.vit_spec)

    def further_store(self, seconds: float) -> tuple[int, float]:
        """The bytes and FLOPs of what is stored beside the ViT's tokens, for so much video."""
        return 0, 0

    def batch(self, rows: int) -> Batch:
        return self.objective.model.batch_shapes(rows, not self.settings.data.store_tokens)

    @functools.cached_property
    def frozen(self) -> Frozen:
        """With their shardings, and a phrase table as large as it may get."""
        retrieval, sizes, index = self.settings.retrieval, self.sizes, None
        if retrieval.k:  # with rows of no width, since `arrange` copies it
            rows = retrieval.max_phrases
            maps = Array((retrieval.folds + 1, sizes.pooled_width + 1, sizes.phrase_width), "f4")
            maps = maps if self.settings.fits_retrieval_map(False) else None
            thin: Any = np.zeros((rows, 0)), np.zeros((rows, 0)), np.zeros(rows, np.int32), maps
            index = PhraseIndex(*thin)
        vit = self.vit if self.objective.vit_spec else None
        with tracing_for(self.topology.device):
            frozen, layout = self.objective.arrange(Frozen(index, vit), self.mesh)
        if frozen.phrases is not None:
            rows = len(frozen.phrases.owners)
            wide: Any = {
                "embeddings": Array((rows, sizes.phrase_width), np.float32),
                "tokens": Array((rows, retrieval.phrase_tokens), np.int32),
            }
            frozen = frozen._replace(phrases=dataclasses.replace(frozen.phrases, **wide))
        return jax.tree.map(lambda a, s: Array(a.shape, a.dtype, sharding=s), frozen, layout)

    def _unsharded(self) -> tuple[Any, Any]:
        """The shapes of the parameters and of the frozen arrays, as on one device."""
        params, frozen = jax.tree.map(
            lambda a: Array(a.shape, a.dtype), (self.train_step.abstract.params, self.frozen)
        )
        if frozen.phrases is not None:  # sharded, it would meet as many more queries
            frozen = frozen._replace(phrases=dataclasses.replace(frozen.phrases, sharded=False))
        return params, frozen

    def _traced_gradient(self, objective: Any, rows: int) -> Jaxpr:
        """As on one device."""
        gradient = jax.grad(lambda *inputs: objective.loss(*inputs)[0])
        inputs = *self._unsharded(), self.batch(rows), jax.eval_shape(jax.random.key, 0)
        with tracing_for(self.topology.device):
            return jax.make_jaxpr(gradient)(*inputs).jaxpr

    def _trace(self, remat: bool) -> int:
        """The activations of one example, on a device of its own."""
        objective = self._objective(dataclasses.replace(self.runtime, remat=remat))
        return activations.peak_bytes_per_row(self._traced_gradient(objective, activations.ROWS))

    def memory(self, changes: dict[str, Any] | None = None) -> Memory:
        """`changes` may set the mesh, train.accumulate and compute.remat."""
        settings = self.settings.override(changes or {})
        data, fsdp, tensor = shape = self._mesh_shape(settings)
        state, parts = self.train_step.abstract, settings.train.accumulate
        rows = settings.train.batch_size // (data * fsdp)
        batch = size_in_bytes(self.batch(rows))
        gradients = size_in_bytes(state.params, shape) * (1 + (parts > 1))
        if fsdp > 1 or self.runtime.dtype != "float32":
            halved = 1 + (self.runtime.dtype != "float32")
            gradients += size_in_bytes(state.params, (1, 1, tensor)) // halved
        working = self._activations(settings.compute.remat) * rows // parts
        # The first device keeps the ViT that filled the store, and validates with whole weights.
        validation = max(0, size_in_bytes(state.params) - gradients - working)
        outside = BATCHES_AHEAD * batch + size_in_bytes(self.vit) + validation
        frozen = size_in_bytes(self.frozen, shape)
        # On an H100, the paper's step took under two thirds of its estimate.
        measured = self.runtime.attention == "cudnn" and not settings.compute.remat
        margin = 0 if measured else round(MARGIN * (gradients + working))
        weights = size_in_bytes(state, shape)
        return Memory(weights, frozen, batch, gradients, working, margin, outside)

    def what_would_fit(self) -> dict[str, Any] | None:
        """The least change that keeps the batch and the model. Recomputing is the last resort."""
        settings, (data, fsdp, tensor) = self.settings, self.shape
        parts = _divisors(settings.train.batch_size // (data * fsdp), settings.train.accumulate)
        widths = _divisors(data * fsdp, fsdp)
        pairs = sorted(itertools.product(parts, widths), key=lambda pair: (math.prod(pair), pair))
        for remat, (accumulate, width) in itertools.product(
            sorted({settings.compute.remat, True}), pairs
        ):
            changes: dict[str, Any] = {"train.accumulate": accumulate, "compute.remat": remat}
            changes |= {"mesh.fsdp": width, "mesh.tensor": tensor}
            changes["mesh.data"] = -1 if settings.mesh.data == -1 else data * fsdp // width
            try:
                if self.memory(changes).total <= self.topology.usable:
                    now = settings.flat()
                    return {key: value for key, value in changes.items() if value != now[key]}
            except AiemError:  # this mesh does not divide the model
                continue
        return None


def _divisors(number: int, least: int) -> list[int]:
    return [n for n in range(least, number + 1) if number % n == 0]


def _count(arrays: Any) -> int:
    return sum(array.size for array in jax.tree.leaves(arrays))


def size_in_bytes(arrays: Any, shape: Shape = (1, 1, 1)) -> int:
    """On one device of a mesh of this shape."""
    sizes = dict(zip(MESH_AXES, shape, strict=True))

    def share(array: Any) -> int:
        axes = jax.tree.leaves(tuple(array.sharding.spec)) if array.sharding else []
        return array.size * array.dtype.itemsize // math.prod(sizes[axis] for axis in axes)

    return sum(map(share, jax.tree.leaves(arrays)))
