"""The device mesh, and placing arrays on it."""

import collections
import math
from collections.abc import Iterator, Sequence
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

from aiem_jax.errors import AiemError
from aiem_jax.nn.sharding import MESH_AXES, spec, to_device
from aiem_jax.settings import Settings

Shape = tuple[int, int, int]  # data, fsdp, tensor
AUTO = (AxisType.Auto,) * len(MESH_AXES)


def mesh_shape(
    settings: Settings, devices: int, widths: Sequence[int], heads: Sequence[int]
) -> Shape:
    """The configured shape. If it does not fit, the error offers the nearest one that does.

    fsdp must divide the models' `widths`, and tensor their numbers of `heads` and MLP widths.
    """
    mesh, train = settings.mesh, settings.train
    tensor = mesh.tensor
    if tensor < 1:  # it takes the devices that the batch cannot keep busy
        rows = math.gcd(devices, train.batch_size // train.accumulate)
        tensor = max(1, devices // (rows if mesh.data == -1 else max(1, mesh.data) * mesh.fsdp))
    data = max(1, devices // (mesh.fsdp * tensor)) if mesh.data == -1 else mesh.data
    asked = (data, mesh.fsdp, tensor)

    def problem(shape: Shape, batch: int) -> str | None:
        data, fsdp, tensor = shape
        if math.prod(shape) != devices:
            return f"it has {math.prod(shape)} devices, and there are {devices}"
        if odd := [width for width in widths if width % fsdp]:
            return f"mesh.fsdp must divide the width {odd[0]}"
        if odd := [count for count in heads if count % tensor]:
            return f"mesh.tensor must divide {odd[0]}, a number of heads or an MLP's width"
        if batch % (data * fsdp * train.accumulate):
            return (
                f"train.batch_size ({batch}) must be a multiple of data x fsdp x train.accumulate"
            )
        return None

    if (cause := problem(asked, train.batch_size)) is None:
        return asked

    def batch_for(shape: Shape) -> int:
        return train.batch_size + -train.batch_size % (shape[0] * shape[1] * train.accumulate)

    def distance(shape: Shape) -> tuple[int, float]:
        return batch_for(shape), sum(
            abs(math.log(a / b)) for a, b in zip(shape[1:], asked[1:], strict=True)
        )

    best = min((s for s in _shapes(devices) if problem(s, batch_for(s)) is None), key=distance)
    flags = [f"--config.mesh.{axis}={size}" for axis, size in zip(MESH_AXES, best, strict=True)]
    if batch_for(best) != train.batch_size:
        flags.append(f"--config.train.batch_size={batch_for(best)}")
    raise AiemError(
        f"the mesh {describe(asked)} does not fit: {cause}. This would: {' '.join(flags)}"
    )


def _shapes(devices: int) -> Iterator[Shape]:
    divisors = [n for n in range(1, devices + 1) if devices % n == 0]
    return (
        (devices // (f * t), f, t) for f in divisors for t in divisors if devices % (f * t) == 0
    )


def describe(shape: Sequence[int]) -> str:
    return " ".join(f"{axis}={size}" for axis, size in zip(MESH_AXES, shape, strict=True))


def make_mesh(shape: Shape) -> Mesh:
    """Of the first devices, with the sizes of the axes (data, fsdp, tensor)."""
    return Mesh(arrange_devices(shape, jax.devices()[: math.prod(shape)]), MESH_AXES, AUTO)


def arrange_devices(shape: Shape, devices: Sequence[Any]) -> np.ndarray:
    """Neighbouring devices differ in the last axis, which talks the most.

    TPU slices, and GPU hosts, are joined by a far slower network. It is given to the data axis,
    which talks once a step, and only what that cannot take goes to fsdp and then to tensor.
    """
    left = len({getattr(device, "slice_index", 0) for device in devices})
    if left == 1:
        return mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=True)
    across = []
    for size in shape:
        across.append(math.gcd(size, left))
        left //= across[-1]
    sizes = collections.Counter(device.slice_index for device in devices)
    if len(set(sizes.values())) > 1:  # such as hosts with different numbers of GPUs
        return np.array(devices).reshape(shape)
    within = [size // slices for size, slices in zip(shape, across, strict=True)]
    return mesh_utils.create_hybrid_device_mesh(
        within, across, devices, allow_split_physical_axes=True
    )


def abstract_mesh(shape: Shape) -> AbstractMesh:
    return AbstractMesh(shape, MESH_AXES, AUTO)


def shardings(boxed: Any, mesh: Mesh | AbstractMesh) -> Any:
    """Of each array in a tree that is boxed with logical axes."""
    return jax.tree.map(
        lambda axes: NamedSharding(mesh, spec(*axes)),
        nn.get_partition_spec(boxed),
        is_leaf=lambda leaf: isinstance(leaf, PartitionSpec),
    )


def place(arrays: Any, layout: Any) -> Any:
    """Each device takes its own slice of host arrays that every host has."""

    def one(array: np.ndarray, sharding: NamedSharding) -> jax.Array:
        return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])

    return jax.tree.map(one, arrays, layout)


def batch_sharding(mesh: Mesh | AbstractMesh) -> NamedSharding:
    return NamedSharding(mesh, spec("batch"))


def local_slots(mesh: Mesh, batch_size: int) -> list[int]:
    """The rows of a batch that are on this host's devices."""
    indices = batch_sharding(mesh).addressable_devices_indices_map((batch_size,)).values()
    return sorted({slot for index in indices for slot in range(batch_size)[index[0]]})  # type: ignore[index]


def place_batch(local: Any, mesh: Mesh, batch_size: int) -> Any:
    """From the rows of `local_slots` to the global batch."""

    def one(rows: np.ndarray) -> jax.Array:
        shape = (batch_size, *rows.shape[1:])
        return jax.make_array_from_process_local_data(batch_sharding(mesh), rows, shape)

    return jax.tree.map(one, local)


def to_local_device(arrays: Any, mesh: Mesh) -> Any:
    """A whole copy on this host's first device. All hosts must call it."""
    whole = jax.jit(_same, out_shardings=NamedSharding(mesh, PartitionSpec()))(arrays)
    return to_device(jax.tree.map(lambda array: array.addressable_data(0), whole))


def _same(arrays: Any) -> Any:
    """A lambda in its place would be compiled at each call."""
    return arrays
