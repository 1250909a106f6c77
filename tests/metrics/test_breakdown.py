import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aiem_jax.events import Event
from aiem_jax.metrics.breakdown import breakdown
from aiem_jax.metrics.scorer import Scorer

ONION, SOUP, DOG = "a man slices an onion", "the soup is served hot", "two dogs run on grass"
STORY = [Event(0, 10, ONION), Event(10, 20, SOUP)]
PLAIN = Scorer(meteor=False)


def faults(parts):
    return {fault: count for fault, count in parts.counts.items() if count}


def test_each_fault_is_counted_once():
    truth = [Event(start, start + 10, ONION) for start in (0, 20, 40, 60, 80)]
    spans = [(2, 13), (18, 28), (40.5, 50.5), (41, 49), (42, 48), (68, 75), (80.5, 90.25)]
    guess = [Event(*span, SOUP) for span in spans]
    parts = breakdown(PLAIN, {"a": guess}, [{"a": truth}])
    assert parts.counts == dict.fromkeys(parts.counts, 1)
    assert parts.shares == dict.fromkeys(parts.counts, 20) | {"unmatched": 100 / 7}
    assert parts.median_error == {"start": 0.5, "end": 0.375}
    text = parts.to_text(PLAIN.score({"a": guess}, [{"a": truth}]))
    assert "Matches nothing  1  14.3% of 7 predictions" in text
    assert text.endswith("starts +0.50 s, ends +0.38 s (+ is late)")


@pytest.mark.parametrize("meteor", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_each_row_mends_its_own_half(meteor, request):
    scorer = request.getfixturevalue("scorer") if meteor else PLAIN

    def of(*events):
        return breakdown(scorer, {"a": events}, [{"a": STORY}])

    def scores(soda_c, cider, meteor_score, f1):
        java = {"soda_c": soda_c, "meteor": meteor_score} if meteor else {}
        return pytest.approx({"cider": cider, "f1": f1} | java)

    short = of(Event(0, 6, ONION), Event(14, 20, SOUP))
    assert short.true_spans == scores(100, 1000, 100, 100)
    assert short.true_sentences == scores(60, 500, 50, 50)
    wrong = of(Event(0, 10, DOG), Event(10, 20, DOG))
    assert wrong.true_spans == scores(0, 0, 0, 100)
    assert wrong.true_sentences == scores(100, 1000, 100, 100)
    silent = of(STORY[0]).true_spans
    assert (silent["cider"], silent["f1"]) == pytest.approx((500, 100))


def test_overlapping_events_are_neither_doubled_nor_found_by_one_prediction():
    truth = [Event(0, 10, ONION), Event(1, 10, SOUP)]
    assert faults(breakdown(PLAIN, {"a": truth}, [{"a": truth}])) == {}
    assert faults(breakdown(PLAIN, {"a": truth[1:]}, [{"a": truth}])) == {"missed": 1}


def test_a_video_is_judged_by_the_annotator_whom_it_follows():
    whole = [Event(0, 20, DOG)]
    sets = [{"a": STORY, "b": STORY, "c": STORY}, {"v_a": whole, "v_b": whole}]
    predictions = {"a": STORY, "b": whole, "c": STORY}
    parts = breakdown(PLAIN, predictions, sets)
    assert (faults(parts), parts.true_events) == ({}, 5)
    overall = PLAIN.score(predictions, sets).overall
    assert parts.true_spans == parts.true_sentences == {n: overall[n] for n in ("cider", "f1")}


def test_videos_without_predictions_miss_all_their_events():
    parts = breakdown(PLAIN, {"a": [], "other": STORY}, [{"a": STORY, "b": STORY}])
    assert (faults(parts), parts.predictions, parts.median_error) == ({"missed": 4}, 0, {})
    assert (parts.true_spans["f1"], parts.true_sentences["f1"]) == (50, 0)
    assert breakdown(PLAIN, {"a": STORY}, [{"a": [], "b": STORY}]).true_spans["f1"] == 0


def test_an_event_with_no_end_is_left_out_as_in_the_scores():
    references = [{"a": [Event(0, 10, ONION), Event(10, math.inf, SOUP)]}]
    parts = breakdown(PLAIN, {"a": [Event(2, 10, ONION), Event(15, 20, SOUP)]}, references)
    assert (faults(parts), parts.true_spans["f1"]) == ({"late_start": 1}, 100)


SPANS = st.builds(Event, st.integers(0, 4), st.integers(3, 8), st.sampled_from([ONION, SOUP, ""]))


@given(
    st.lists(SPANS, max_size=4),
    st.lists(st.lists(SPANS, min_size=1, max_size=3), min_size=2, max_size=2),
)
def test_true_sentences_keep_f1_and_the_order_of_sets_changes_nothing(predicted, annotated):
    predictions, sets = {"a": predicted}, [{"a": events} for events in annotated]
    parts = breakdown(PLAIN, predictions, sets)
    assert parts == breakdown(PLAIN, predictions, sets[::-1])
    assert parts.true_sentences["f1"] == PLAIN.score(predictions, sets).overall["f1"]
    found = parts.true_events - parts.counts["missed"]
    assert found + parts.counts["doubled"] + parts.counts["unmatched"] <= len(predicted)
    json.dumps(parts.to_json(), allow_nan=False)
