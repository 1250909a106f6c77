import pytest

from aiem_jax.errors import AiemError
from aiem_jax.systems.encoded import in_bursts


def test_items_are_taken_in_bursts_and_an_error_comes_after_those_before_it():
    taken = []

    def damaged():
        for number in range(5):
            taken.append(number)
            yield number
        raise AiemError("cut off")

    items = in_bursts(damaged(), 3)
    assert [(next(items), len(taken)) for _ in range(5)] == [(0, 3), (1, 3), (2, 3), (3, 5), (4, 5)]
    with pytest.raises(AiemError, match="cut off"):
        next(items)
