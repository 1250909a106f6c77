import pytest

from aiem_jax.annotations.ids import match_ids
from aiem_jax.errors import AiemError


def test_ids_match_with_and_without_the_prefix():
    found = match_ids(["-a", "v_b", "v_c", "gone"], ["v_-a", "b", "v_v_c"])
    assert found == {"-a": "v_-a", "v_b": "b", "v_c": "v_v_c"}


def test_accents_match_however_they_are_stored():
    assert match_ids(["caf\xe9"], ["cafe\u0301"]) == {"caf\xe9": "cafe\u0301"}


def test_an_exact_match_wins_and_is_not_shared():
    assert match_ids(["a"], ["a", "v_a"]) == {"a": "a"}
    assert match_ids(["v_a", "a"], ["a"]) == {"a": "a"}


@pytest.mark.parametrize("sides", [(["v_a"], ["a", "v_v_a"]), (["a", "v_v_a"], ["v_a"])])
def test_ambiguity_is_an_error(sides):
    with pytest.raises(AiemError, match="v_a could mean a or v_v_a"):
        match_ids(*sides)
