"""Stored tokens in the devices' memory, so that a step moves only image numbers from the host.

Each device holds the same few columns of every image. It looks up the whole batch in those, and one
all-to-all turns that into its own rows. So the load is even, whichever videos a batch holds.
"""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from aiem_jax.data.store.arrays import Store
from aiem_jax.nn.sharding import MESH_AXES, spec
from aiem_jax.platform.progress import progress

UPLOAD_BYTES = 256 << 20  # that a host copies in at once


class DeviceTable:
    """One part of some stored videos, as float16 [1 + images, columns]. Row 0 is zeros."""

    def __init__(
        self, store: Store, part: str, images: Mapping[str, int], shape: tuple[int, ...]
    ) -> None:
        """`images` counts each video's by its name in the store, and `shape` is that of one."""
        self.store, self.part, self.images, self.shape = store, part, images, shape
        *starts, self.rows = np.cumsum([1, *images.values()]).tolist()
        self.starts = dict(zip(images, starts, strict=True))
        self._table: jax.Array | None = None

    def bytes_a_device(self, devices: int) -> int:
        return 2 * self.rows * -(-math.prod(self.shape) // devices)

    def deferred(self, names: list[str], images: np.ndarray, lead: tuple[int, ...]) -> "Deferred":
        """images [names, N] are those of each name's video, or -1 for zeros."""
        starts = np.array([self.starts[name] for name in names])[:, None]
        rows = np.where(images >= 0, starts + images, 0)
        return Deferred(rows.astype(np.int32).reshape(lead), self)

    def look_up(self, rows: jax.Array) -> jax.Array:
        """[B, ...] -> [B, ..., *shape], sharded alike. The first call fills the table."""
        mesh = rows.sharding.mesh  # type: ignore[attr-defined]
        if self._table is None:
            self._table = self._upload(mesh)
        return _look_up(mesh, self.shape, self._table, rows)

    def _upload(self, mesh: Mesh) -> jax.Array:
        """Piece by piece, so that a host never holds more than one, and reads only its columns."""
        layout, width = NamedSharding(mesh, _by_columns()), math.prod(self.shape)
        width += -width % mesh.size
        table = jnp.zeros((self.rows, width), jnp.float16, device=layout)
        count = min(self.rows, max(1, UPLOAD_BYTES * jax.process_count() // (2 * width)))
        # The last piece overlaps the one before it, so that all have one shape.
        firsts = [min(first, self.rows - count) for first in range(0, self.rows, count)]
        for first in progress(firsts, f"moving {self.part} to the devices", "piece"):
            read = functools.partial(self._read, range(first, first + count), width)
            piece = jax.make_array_from_callback((count, width), layout, read)
            table = _write(table.block_until_ready(), piece, first)
        return table

    def _read(self, rows: range, width: int, index: Any) -> np.ndarray:
        block = np.zeros((len(rows), len(range(width)[index[1]])), np.float16)
        for name, start in self.starts.items():
            first, after = max(rows.start, start), min(rows.stop, start + self.images[name])
            if first < after:
                own = self.store.array(name, self.part)[first - start : after - start]
                own = own.reshape(len(own), -1)[:, index[1]]
                block[first - rows.start : after - rows.start, : own.shape[1]] = own
        return block


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Deferred:
    """Stands in a batch for an array that the devices look up themselves."""

    rows: Any
    table: DeviceTable = field(metadata={"static": True})

    def resolve(self) -> jax.Array:
        return self.table.look_up(self.rows)


def _axes() -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The mesh axes that split a batch, and those that do not."""
    splitting = tuple(spec("batch")[0])
    return splitting, tuple(axis for axis in MESH_AXES if axis not in splitting)


def _by_columns() -> PartitionSpec:
    splitting, others = _axes()
    return PartitionSpec(None, (*others, *splitting))


@functools.partial(jax.jit, donate_argnums=0)
def _write(table: jax.Array, piece: jax.Array, first: int) -> jax.Array:
    return jax.lax.dynamic_update_slice_in_dim(table, piece, first, 0)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _look_up(mesh: Mesh, shape: tuple[int, ...], table: jax.Array, rows: jax.Array) -> jax.Array:
    splitting, others = _axes()

    def on_device(columns: jax.Array, every_row: jax.Array) -> jax.Array:
        last = every_row.ndim
        x = jax.lax.all_to_all(columns[every_row], splitting, 0, last, tiled=True)
        x = jax.lax.all_gather(x, others, axis=last, tiled=True)
        return x[..., : math.prod(shape)].reshape(*x.shape[:last], *shape)

    specs = _by_columns(), PartitionSpec()
    return jax.shard_map(
        on_device, mesh=mesh, in_specs=specs, out_specs=spec("batch"), check_vma=False
    )(table, rows)
