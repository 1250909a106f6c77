import math

import pytest

from aiem_jax.annotations.times import check_times
from aiem_jax.errors import AiemError
from aiem_jax.events import Event


@pytest.mark.parametrize("for_training", [True, False])
@pytest.mark.parametrize("unit", [25, 60, 1000])
@pytest.mark.parametrize("spans", [[(0, 9)], [(0, 4), (5, 9)]])
def test_another_unit_is_refused(spans, unit, for_training):
    events = [Event(start * unit, end * unit, "x") for start, end in spans]
    with pytest.raises(AiemError, match=r"a lasts 10 s.*Times must be in seconds"):
        check_times("t.csv", [("a", events, 10)], for_training)


def test_events_that_do_not_fit_are_counted_with_their_fate(caplog):
    spans = [(0, 14), (-1, 2), (3, 3), (5, 4), (11, 12), (1, 10.01), (2, math.inf), (0, 0.1)]
    check_times("t", [("a", [Event(*span, "x") for span in spans], 10)], for_training=True)
    assert caplog.messages == [
        "t: 2 of 8 events reach past their video, and are cut to it (a).",
        "t: 1 of 8 events last under 0.1 s, and are kept (a).",
        "t: 1 of 8 events end before they start, and are left out (a).",
        "t: 1 of 8 events lie outside their video, and are left out (a).",
    ]


def test_training_refuses_durations_in_place_of_ends():
    with pytest.raises(AiemError, match="an end is not a duration"):
        check_times("t", [("a", [Event(5, 2, "x"), Event(8, 1, "y")], 10)], for_training=True)
