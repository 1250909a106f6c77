"""Runs the trained networks on any number of examples, on all of this host's devices."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from aiem_jax.media.grids import chunks
from aiem_jax.nn.layers import Params
from aiem_jax.nn.local_devices import LocalDevices


def rows_a_device(platform: str) -> tuple[int, int]:
    """The videos, and the events, that a device takes at once."""
    return (1, 8) if platform == "cpu" else (4, 64)


def stack(rows: Sequence[Any]) -> Any:
    """From like trees of arrays to one batch."""
    return jax.tree.map(lambda *arrays: np.stack(arrays), *rows)


@dataclass(frozen=True)
class Method:
    """Of a network. Its arguments are the batch, any arrays that all rows share, and `sizes`."""

    model: nn.Module
    name: str = "__call__"
    sizes: tuple[int, ...] = ()

    def __call__(self, shared: Any, *batch: Any) -> Any:
        params, *arrays = shared
        return self.model.apply({"params": params}, *batch, *arrays, *self.sizes, method=self.name)


class Networks:
    def __init__(self, weights: Mapping[str, Params], devices: LocalDevices) -> None:
        self.devices, self.weights = devices, devices.replicate(dict(weights))
        self.videos, self.events = (len(devices) * n for n in rows_a_device(jax.default_backend()))

    def run(
        self,
        name: str,
        method: Method,
        examples: Iterable[tuple[Any, ...]],
        size: int,
        *shared: Any,
    ) -> Iterator[Any]:
        """Each example's outputs. Every batch is filled up to `size`, so that it compiles once."""
        arrays = self.weights[name], *shared
        for group in chunks(examples, size):
            batch = stack(group + group[-1:] * (size - len(group)))
            outputs = jax.device_get(self.devices.map(method, arrays, *batch))
            yield from (jax.tree.map(itemgetter(row), outputs) for row in range(len(group)))
