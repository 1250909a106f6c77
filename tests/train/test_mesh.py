from dataclasses import dataclass

import numpy as np
import pytest

from aiem_jax.train.mesh import arrange_devices


@dataclass(frozen=True)
class Chip:
    """What `mesh_utils` reads of a chip in a slice of 2 x 2."""

    id: int
    platform = "tpu"
    device_kind = "TPU v4"
    core_on_chip = 0

    @property
    def slice_index(self):
        return self.id // 4

    @property
    def coords(self):
        return self.id % 2, self.id // 2 % 2, 0


@pytest.mark.parametrize(
    ("shape", "crossing"),
    [((4, 2, 2), [0]), ((8, 2, 1), [0]), ((2, 4, 2), [0, 1]), ((1, 4, 4), [1])],
)
def test_the_network_between_slices_goes_to_the_axes_that_talk_least(shape, crossing):
    devices = arrange_devices(shape, [Chip(number) for number in range(16)])
    assert devices.shape == shape
    assert len(set(devices.flat)) == 16
    slices = np.vectorize(lambda chip: chip.slice_index)(devices)
    assert [axis for axis in range(3) if np.diff(slices, axis=axis).any()] == crossing
