import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from aiem_jax.events import Event, spans_of, suppress, tiou

events = st.lists(
    st.builds(lambda a, b: Event(a, a + b, "x"), st.integers(0, 9), st.integers(1, 9)), max_size=8
)


def test_tiou_of_worked_examples():
    found = tiou([(0, 4)], [(2, 6), (0, 4), (4, 8), (3, 1), (2, 2)])
    np.testing.assert_allclose(found, [[1 / 3, 1, 0, 0, 0]], atol=1e-8)


@given(events, events)
def test_suppression_drops_exactly_what_overlaps_something_kept(given_out, candidates):
    kept = suppress(candidates, 0.7, given_out)
    overlaps = tiou(spans_of(kept), spans_of(kept + given_out))
    assert (overlaps[~np.eye(*overlaps.shape, dtype=bool)] <= 0.7).all()
    assert (tiou(spans_of(candidates), spans_of(kept + given_out)) > 0.7).any(1).all()
