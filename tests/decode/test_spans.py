import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from aiem_jax.decode.spans import SpanChooser, conflict

LENGTHS, LOOKAHEAD = np.array([1, 2, 4, 8, 30]), 2


def scored(spans, frames=40):
    scores = np.zeros((frames + LOOKAHEAD, LOOKAHEAD + 1, len(LENGTHS)))
    for (start, end), score in spans.items():
        for wait in range(LOOKAHEAD + 1):
            scores[end - 1 + wait, wait, LENGTHS.tolist().index(end - start)] = score
    return scores


def choose(spans, nms=0.65):
    return [span[:2] for span in SpanChooser(LENGTHS, LOOKAHEAD, 0.2, nms).add(scored(spans))]


def test_evidence_that_is_spread_over_time_gives_one_event_at_its_peak():
    assert choose({(2, 10): 0.25, (3, 11): 0.3, (4, 12): 0.35, (5, 13): 0.3}) == [(4, 12)]


def test_a_better_span_after_the_wait_withdraws_nothing():
    assert choose({(2, 10): 0.3, (5, 13): 0.9}, nms=0.4) == [(2, 10)]


def test_events_may_overlap_nest_and_have_long_gaps():
    spans = {(0, 8): 0.5, (6, 10): 0.4, (3, 33): 0.6, (38, 40): 0.3}
    assert choose(spans) == list(spans)


@given(st.integers(0, 1000), st.integers(1, 9), st.sampled_from([0.0, 0.4, 1.0]))
def test_any_chunks_give_the_same_events_and_none_conflict(seed, size, nms):
    scores = np.random.default_rng(seed).random((60, LOOKAHEAD + 1, len(LENGTHS)))
    whole = SpanChooser(LENGTHS, LOOKAHEAD, 0.5, nms).add(scores)
    chooser = SpanChooser(LENGTHS, LOOKAHEAD, 0.5, nms)
    assert [s for at in range(0, 60, size) for s in chooser.add(scores[at : at + size])] == whole
    assert whole and [span[1] for span in whole] == sorted(span[1] for span in whole)
    assert all(conflict(*a[:2], *b[:2]) <= nms for a, b in itertools.combinations(whole, 2))
