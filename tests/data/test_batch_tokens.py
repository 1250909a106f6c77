from types import SimpleNamespace

import jax
import numpy as np
import pytest

from aiem_jax.data.store import device_tokens
from aiem_jax.data.store.buffers import Buffers
from aiem_jax.train.mesh import make_mesh, place_batch
from aiem_jax.train.prefetch import Prefetch


@pytest.mark.parametrize("shape", [(1, 1, 1), (8, 1, 1), (2, 2, 2)])
def test_the_devices_share_the_tokens_evenly_and_look_up_any_batch(shape, monkeypatch):
    monkeypatch.setattr(device_tokens, "UPLOAD_BYTES", 200)
    random, counts, mesh = np.random.default_rng(0), {"a": 7, "b": 0, "c": 5}, make_mesh(shape)
    stored = {name: random.normal(size=(n, 3, 7)).astype("f2") for name, n in counts.items()}
    store = SimpleNamespace(array=lambda name, part: stored[name])
    table = device_tokens.DeviceTable(store, "tokens", counts, (3, 7))
    names = list("acbacaac")
    images = np.array([random.integers(-1, counts[name], (4, 2)) for name in names])
    with Prefetch(
        [place_batch({"x": table.deferred(names, images.reshape(8, -1), images.shape)}, mesh, 8)]
    ) as batches:
        found = batches.get()["x"]

    zeros = np.zeros((1, 3, 7))
    expected = np.stack(
        [np.r_[stored[n], zeros][own] for n, own in zip(names, images, strict=True)]
    )
    np.testing.assert_array_equal(found, expected)
    assert found.sharding.is_equivalent_to(place_batch(expected, mesh, 8).sharding, 5)
    held = [shard.data.nbytes for shard in table._table.addressable_shards]
    assert held == [table.bytes_a_device(mesh.size)] * mesh.size


def test_a_batchs_memory_is_used_again_but_not_while_jax_holds_it():
    buffers, mesh = Buffers(), make_mesh((8, 1, 1))
    placed, addresses = [], set()
    for number in range(4):
        rows = buffers.empty((8, 1024), "f2")
        rows[:] = number
        placed.append(place_batch(rows, mesh, 8))
    assert [np.unique(batch).tolist() for batch in placed] == [[0], [1], [2], [3]]
    for _ in range(20):
        rows = buffers.empty((8, 1024), "f2")
        addresses.add(rows.ctypes.data)
        jax.block_until_ready(place_batch(rows, mesh, 8))
    assert len(addresses) <= 4
