"""One training loop, as far as shapes describe it. Training and `aiem plan` both ask it."""

import abc
import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
from jax.extend.core import Jaxpr, jaxprs_in_params
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from aiem_jax.nn.layers import Params
from aiem_jax.nn.runtime import Runtime
from aiem_jax.nn.sharding import off_mesh
from aiem_jax.settings import Settings
from aiem_jax.train.step import Objective


class FurtherEncoder(NamedTuple):
    """One that a stage needs beside the ViT of `vision.*`, for so many seconds of video."""

    params: Any = None  # their shapes
    stored_bytes: int = 0
    flops: float = 0


class Stage(abc.ABC):
    """A training loop's step, and the shapes of what it reads."""

    settings: Settings

    @abc.abstractmethod
    def objective(self, runtime: Runtime) -> Objective:
        """For a device that computes in this way."""

    def runtime(self) -> Runtime:
        """How this host's devices compute it."""
        return Runtime.of(self.settings.compute)

    @abc.abstractmethod
    def batch_shapes(self, rows: int) -> Any:
        """A batch of so many rows, as a tree of `jax.ShapeDtypeStruct`."""

    def frozen_shapes(self) -> Any:
        """Those of the arrays that the step reads and never changes."""
        return None

    def arrange(self, frozen: Any, mesh: Mesh | AbstractMesh) -> tuple[Any, Any]:
        """The frozen arrays, or their shapes, as they go on a mesh, and their shardings."""
        return frozen, jax.tree.map(lambda _: NamedSharding(mesh, PartitionSpec()), frozen)

    def divided_sizes(self) -> tuple[list[int], list[int]]:
        """What `mesh.fsdp` must divide, and what `mesh.tensor` must."""
        return [], []

    def parts(self, params: Params) -> Mapping[str, Params]:
        """The trained parameters, by the names that a plan lists them under."""
        return params

    def frozen_networks(self) -> Any:
        """The shapes of any pretrained decoder among the frozen arrays."""
        return None

    def traced_validation(self, rows: int, platform: str) -> tuple[Jaxpr, int] | None:
        """If it needs more than the step: its trace for so many rows, and a device's rows."""
        return None

    def encoder(self, seconds: float) -> FurtherEncoder:
        """By default, it needs no further one."""
        return FurtherEncoder()

    def flops(self, tokens: float | None = None) -> float:
        """Of a step whose loss counts so many things, or of a full one."""
        return self._traced_flops

    @functools.cached_property
    def _traced_flops(self) -> float:
        return product_flops(self.traced_gradient(Runtime(), self.settings.train.batch_size))

    @off_mesh()
    def traced_gradient(self, runtime: Runtime, rows: int) -> Jaxpr:
        """As on one device."""
        objective, key = self.objective(runtime), jax.eval_shape(jax.random.key, 0)
        params = nn.unbox(jax.eval_shape(objective.initial_params, key))
        gradient = jax.grad(lambda *inputs: objective.loss(*inputs)[0])
        inputs = params, self.frozen_shapes(), self.batch_shapes(rows), key
        return jax.make_jaxpr(gradient)(*inputs).jaxpr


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
