"""Calibration and scoring take memory in proportion to one video's events."""

import tracemalloc

import numpy as np
import pytest

from aiem_jax.decode.calibration import timing
from aiem_jax.events import Event
from aiem_jax.metrics.scorer import Scorer


def spans(count):
    return 5.0 * np.arange(count)[:, None] + [0, 5]


def test_ten_times_the_events_take_about_ten_times_the_memory():
    def peak(count):
        tracemalloc.start()
        try:
            assert timing(spans(count) + 0.1, spans(count)) > 0.95
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(6800) < 20 * peak(680)


def test_every_prediction_of_a_long_video_counts():
    events = {"a": [Event(*span, "stirs the pot") for span in spans(1500).tolist()]}
    assert Scorer(meteor=False).score(events, [events]).overall["recall"] == pytest.approx(100)
