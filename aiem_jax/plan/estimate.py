"""What a config needs on a topology, from shapes alone: no accelerator, weights or data."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax

from aiem_jax.backbones import pretrained
from aiem_jax.errors import AiemError
from aiem_jax.nn.runtime import Runtime
from aiem_jax.nn.sharding import MESH_AXES
from aiem_jax.plan import activations
from aiem_jax.plan.targets import tracing_for
from aiem_jax.plan.topology import Topology
from aiem_jax.settings import Settings
from aiem_jax.systems import registry
from aiem_jax.train.mesh import Shape, abstract_mesh, batch_sharding, make_mesh, mesh_shape
from aiem_jax.train.spare_memory import BATCHES_AHEAD
from aiem_jax.train.stage import Stage
from aiem_jax.train.step import TrainStep

MARGIN = 0.6  # of the gradients and activations; tests/plan/test_plan.py holds it against XLA


class Memory(NamedTuple):
    """Bytes on the fullest device."""

    weights_and_optimizer: int
    frozen: int  # such as the phrase table, a frozen decoder, and the ViT if it runs in the step
    batch: int
    gradients: int  # and the weights as they are computed with: gathered, or in bfloat16
    activations: int
    margin: int  # for a compiler that keeps more of those two alive than is estimated
    outside_the_step: int

    @property
    def total(self) -> int:
        return sum(self)


class StagePlan:
    """One training loop on the devices."""

    def __init__(self, stage: Stage, topology: Topology, mesh: Any) -> None:
        self.stage, self.topology, self.mesh = stage, topology, mesh
        self.runtime = Runtime.of(stage.settings.compute, topology.device)
        self.objective: Any = stage.objective(self.runtime)
        with tracing_for(topology.device):
            self.train_step = TrainStep(self.objective, stage.settings, mesh)
        self._activations = functools.cache(self._trace)

    @functools.cached_property
    def frozen(self) -> Any:
        """Their shapes, with their shardings."""
        shapes, layout = self.stage.arrange(self.stage.frozen_shapes(), self.mesh)
        return jax.tree.map(lambda array, own: array.update(sharding=own), shapes, layout)

    def traced_step(self) -> Any:
        """The whole sharded step as it would run there. Its `lower` takes `lowering_platforms`."""
        rows = batch_sharding(self.mesh)
        batch = self.stage.batch_shapes(self.stage.settings.train.batch_size)
        batch = jax.tree.map(lambda array: array.update(sharding=rows), batch)
        with tracing_for(self.topology.device):
            step: Any = self.train_step.step
            return step.trace(self.train_step.abstract, self.frozen, batch)

    def _trace(self, remat: bool) -> int:
        """The activations of one example, on a device of its own."""
        runtime = dataclasses.replace(self.runtime, remat=remat)
        with tracing_for(self.topology.device):
            traced = self.stage.traced_gradient(runtime, activations.ROWS)
        return activations.peak_bytes_per_row(traced)

    def memory(self, settings: Settings, shape: Shape) -> Memory:
        """With these settings' train.accumulate and compute.remat, on a mesh of this shape."""
        (data, fsdp, tensor), state = shape, self.train_step.abstract
        rows, parts = settings.train.batch_size // (data * fsdp), settings.train.accumulate
        batch = size_in_bytes(self.stage.batch_shapes(rows))
        gradients = size_in_bytes(state.params, shape) * (1 + (parts > 1))
        if fsdp > 1 or self.runtime.dtype != "float32":
            halved = 1 + (self.runtime.dtype != "float32")
            gradients += size_in_bytes(state.params, (1, 1, tensor)) // halved
        working = self._activations(settings.compute.remat) * rows // parts
        # The first device validates with whole weights.
        outside = BATCHES_AHEAD * batch + max(0, size_in_bytes(state.params) - gradients - working)
        frozen = size_in_bytes(self.frozen, shape)
        # On an H100, the paper's step took under two thirds of its estimate.
        measured = self.runtime.attention == "cudnn" and not settings.compute.remat
        margin = 0 if measured else round(MARGIN * (gradients + working))
        weights = size_in_bytes(state, shape)
        return Memory(weights, frozen, batch, gradients, working, margin, outside)


class Plan:
    """A whole run. Its figures are the most that any of its stages needs."""

    def __init__(
        self, settings: Settings, stages: Sequence[Stage], topology: Topology, here: bool = False
    ) -> None:
        """With `here`, the mesh is of this machine's devices. cuDNN is lowered only on such."""
        self.settings, self.topology = settings, topology
        divided = [stage.divided_sizes() for stage in stages]
        self._divided = [list(itertools.chain(*sizes)) for sizes in zip(*divided, strict=True)]
        self.shape = mesh_shape(settings, topology.devices, *self._divided)
        self.mesh: Any = make_mesh(self.shape) if here else abstract_mesh(self.shape)
        self.stages = [StagePlan(stage, topology, self.mesh) for stage in stages]

    @classmethod
    def of(
        cls, settings: Settings, topology: Topology, target_tokens: int = 0, here: bool = False
    ) -> "Plan":
        """The stages are those that the settings' system says it has."""
        settings = settings.for_devices(topology.devices)
        stages = registry.system_class(settings.system).planned_stages(settings, target_tokens)
        return cls(settings, stages, topology, here)

    @functools.cached_property
    def encoders(self) -> list[Any]:
        """The shapes of their parameters. The first device keeps those that filled the store."""
        vit = nn.unbox(pretrained.abstract_vit(pretrained.configured_vit(self.settings)))
        return [vit, *(own.stage.encoder(0).params for own in self.stages)]

    @property
    def parameters(self) -> dict[str, int]:
        """Of each trained part."""
        parts = (own.stage.parts(own.train_step.abstract.params) for own in self.stages)
        return {name: _count(part) for own in parts for name, part in own.items()}

    @property
    def frozen_parameters(self) -> int:
        return _count([self.encoders, [own.stage.frozen_networks() for own in self.stages]])

    @property
    def step_flops(self) -> float:
        return max(own.stage.flops() for own in self.stages)

    def memory(self, changes: dict[str, Any] | None = None) -> Memory:
        """`changes` may set the mesh, train.accumulate and compute.remat."""
        settings = self.settings.override(changes or {})
        shape = mesh_shape(settings, self.topology.devices, *self._divided)
        most = max((own.memory(settings, shape) for own in self.stages), key=sum)
        outside = most.outside_the_step + size_in_bytes(self.encoders) + self._validation_bytes
        return most._replace(outside_the_step=outside)

    @functools.cached_property
    def _validation_bytes(self) -> int:
        """Where validation needs far more than a step, as when it scores all windows of a video."""
        platform, total = self.topology.device.platform, 0
        for own in self.stages:
            if heavy := own.stage.traced_validation(activations.ROWS, platform):
                traced, rows = heavy
                total += rows * activations.peak_bytes_per_row(traced)
                total += sum(size_in_bytes(one.train_step.abstract.params) for one in self.stages)
        return total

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
