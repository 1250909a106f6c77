"""The one table from logical axes to mesh axes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
from jax.sharding import AbstractMesh, Mesh, PartitionSpec

MESH_AXES = ("data", "fsdp", "tensor")

# Axes that are not listed, or are None, are whole on every device.
RULES: dict[str, str | tuple[str, ...]] = {
    "batch": ("data", "fsdp"),  # videos, or their segments
    "embed": "fsdp",  # a weight's model width
    "heads": "tensor",
    "mlp": "tensor",
    "vocabulary": "tensor",
    "phrases": MESH_AXES,  # the rows of a large phrase table
}


def spec(*axes: str | None) -> PartitionSpec:
    return PartitionSpec(*(RULES.get(axis or "") for axis in axes))


def is_on_mesh() -> bool:
    """Whether the compiler divides what is being traced among `MESH_AXES`.

    It does not inside `jax.shard_map`, where arrays are one device's, or on a mesh of other axes.
    """
    return set(MESH_AXES) <= set(jax.sharding.get_abstract_mesh().auto_axes)


def constrain(x: jax.Array, *axes: str | None) -> jax.Array:
    """Shards an activation by the names of its leading axes. Off a mesh it does nothing."""
    if not is_on_mesh():
        return x
    return jax.lax.with_sharding_constraint(x, spec(*axes))


@contextmanager
def on_mesh(mesh: Mesh | AbstractMesh) -> Iterator[None]:
    """Makes `constrain` act while a function is traced."""
    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
        yield


@contextmanager
def off_mesh() -> Iterator[None]:
    """For tracing with one row, as initialising does, which would not divide among devices."""
    with jax.sharding.use_abstract_mesh(AbstractMesh((), ())):
        yield


def to_device(arrays: Any) -> Any:
    """Pins arrays to this host's first device. Mixing pinned and free ones would compile twice."""
    return jax.device_put(arrays, jax.local_devices()[0])
