import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aiem_jax.errors import AiemError
from aiem_jax.events import Event, spans_of, tiou
from aiem_jax.metrics.matching import Story, caption_pairs, overlaps

EVENTS = st.lists(
    st.builds(Event, st.integers(0, 6), st.integers(0, 9), st.just("x")), min_size=1, max_size=5
)


@given(EVENTS, EVENTS)
def test_soda_finds_the_best_ordered_matching(predictions, references):
    sides = [sorted(events, key=lambda event: event.start) for events in (references, predictions)]
    weights = tiou(*map(spans_of, sides)) / 2
    best = max(
        weights[rows, columns].sum()
        for size in range(1, min(weights.shape) + 1)
        for rows in itertools.combinations(range(len(references)), size)
        for columns in itertools.combinations(range(len(predictions)), size)
    )
    story = Story(overlaps(predictions, references, "a"))
    assert story.f_measure({("x", "x"): 0.5}) == pytest.approx(2 * best / sum(weights.shape))


@given(EVENTS, EVENTS)
def test_the_pairs_that_overlap_are_those_of_the_full_matrix(predictions, references):
    full = tiou(spans_of(references), spans_of(predictions))
    cells = [(row, column, full[row, column]) for row, column in np.argwhere(full)]
    assert overlaps(predictions, references, "a").cells == cells


def test_too_many_overlaps_are_refused_before_they_are_listed():
    events = [Event(0, 1, "x")] * 100_000
    with pytest.raises(AiemError, match="video a: more than 1,000,000 pairs"):
        overlaps(events, events, "a")


def test_a_prediction_pairs_with_every_reference_or_with_garbage():
    references = [Event(20, 21, "far")] * 100 + [Event(0, 10, "One.")]
    found = overlaps([Event(0, 10, "hit"), Event(0, 5, "tie")], references, "a")
    other = overlaps(found.predictions, [Event(1, 10, "Two.")], "a")
    pairs = [("hit", "one"), ("hit", "two"), ("tie", "junk")]
    assert caption_pairs([found, other], 0.5, "junk") == pairs
