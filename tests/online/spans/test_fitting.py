import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aiem_jax.config import load_settings
from aiem_jax.data.splits import Item
from aiem_jax.data.store.token_store import Entry
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.online.spans.fitting import fitted
from aiem_jax.online.spans.head import span_lengths

SMALL = load_settings("small")


def fit(seconds, settings=SMALL, videos=20, row_seconds=0, files=("a.mp4",)):
    events = tuple(Event(0, seconds * share, "a") for share in (0.5, 1, 1, 3))
    rows = (round(10 * seconds / row_seconds),) if row_seconds else ()
    items = [
        Item(str(n), Entry(files, str(n), 10 * seconds, rows=rows), events) for n in range(videos)
    ]
    return settings.fit(fitted(settings, items))


@pytest.mark.parametrize(("seconds", "step"), [(1, 0.25), (5, 0.5), (30, 2), (80, 2), (600, 16)])
def test_the_frame_rate_follows_the_events(seconds, step):
    assert fit(seconds).time.frame_seconds == step


def test_speech_alone_gets_longer_frames():
    assert fit(5, files=()).time.frame_seconds == 1


@given(st.floats(0.2, 10_000))
def test_any_events_fit_the_window_at_a_bounded_cost_and_delay(seconds):
    settings = fit(seconds)
    assert settings.time.window * settings.time.segment_seconds >= 3 * seconds * 0.999
    assert settings.crop_frames <= 230
    assert settings.lookahead >= 1
    assert settings.spans.delay_seconds <= max(8, settings.time.frame_seconds)


def test_frames_are_no_finer_than_the_rows_and_more_events_get_more_steps():
    assert fit(5, row_seconds=2.5).time.frame_seconds == 2
    assert fit(5, videos=10).train.steps < fit(5, videos=10_000).train.steps


def test_what_the_user_sets_wins():
    mine = {"time.frames_per_segment": 8, "train.steps": 7, "spans.delay_seconds": 2.0}
    settings = fit(30, SMALL.override(mine))
    assert (settings.time.frame_seconds, settings.train.steps, settings.lookahead) == (0.25, 7, 1)


@given(st.integers(2, 64), st.integers(1, 2000))
def test_span_lengths_rise_from_one_frame_to_the_window(count, longest):
    lengths = span_lengths(count, longest)
    assert (lengths[0], lengths[-1]) == (1, longest)
    assert len(lengths) <= count and (np.diff(lengths) > 0).all()


def test_a_delay_that_cannot_be_kept_is_refused():
    with pytest.raises(AiemError, match=r"spans\.delay_seconds is 60"):
        fit(5, SMALL.override({"spans.delay_seconds": 60.0}))


def test_a_rare_kind_of_long_event_fits_the_window():
    usual = [Event(10 * n, 10 * n + 8, f"step {n}") for n in range(7)]
    items = [
        Item(str(n), Entry((), str(n), 400), (*usual, *[Event(100, 340, "baking")] * (n < 3)))
        for n in range(30)
    ]
    time = SMALL.fit(fitted(SMALL, items)).time
    assert time.window * time.segment_seconds >= 240
