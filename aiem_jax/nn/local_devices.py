"""Runs a function of independent rows on all of this host's devices, for inference."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from aiem_jax.nn.runtime import FRUGAL

SHARED, BY_ROW = PartitionSpec(), PartitionSpec("rows")


class LocalDevices:
    """Each device runs the function on its own rows and never waits for another.

    So loops may end at different times, and the results are those that one device would give.
    """

    def __init__(self, most: int | None = None) -> None:
        self.mesh = Mesh(np.array(jax.local_devices()[:most]), ("rows",))

    def __len__(self) -> int:
        return self.mesh.size

    def replicate(self, arrays: Any) -> Any:
        return jax.device_put(arrays, NamedSharding(self.mesh, SHARED))

    def split(self, arrays: Any) -> Any:
        """By their first axis, whose length is a multiple of the number of devices."""
        return jax.device_put(arrays, NamedSharding(self.mesh, BY_ROW))

    def map(self, function: Callable[..., Any], shared: Any, *rows: Any) -> Any:
        """`function(shared, *rows)`, whose results are all by row. It returns without waiting.

        Equal functions are compiled once for each shape, so pass no new lambda at each call.
        Replicate `shared` beforehand, or each call copies it.
        """
        return _mapped(function, self.mesh, self.replicate(shared), self.split(rows))


@functools.partial(jax.jit, static_argnums=(0, 1), compiler_options=FRUGAL)
def _mapped(function: Callable[..., Any], mesh: Mesh, shared: Any, rows: tuple[Any, ...]) -> Any:
    if mesh.size > 1:
        specs = (SHARED, *[BY_ROW] * len(rows))
        function = jax.shard_map(
            function, mesh=mesh, in_specs=specs, out_specs=BY_ROW, check_vma=False
        )
    return function(shared, *rows)
