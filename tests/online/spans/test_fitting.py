import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aiem_jax.config import load_settings
from aiem_jax.data.splits import Item
from aiem_jax.data.store.token_store import Entry
from aiem_jax.events import Event
from aiem_jax.online.retrieval.ranking import Order, Retriever, SentenceMap, Tuning
from aiem_jax.online.spans.finder import span_lengths
from aiem_jax.online.spans.fitting import fitted

SMALL = load_settings("small")


def fit(seconds, settings=SMALL, videos=20, row_seconds=0):
    events = tuple(Event(0, seconds * share, "a") for share in (0.5, 1, 1, 3))
    rows = (round(10 * seconds / row_seconds),) if row_seconds else ()
    items = [
        Item(str(n), Entry((), str(n), 10 * seconds, rows=rows), events) for n in range(videos)
    ]
    return settings.fit(fitted(settings, items))


@pytest.mark.parametrize(("seconds", "step"), [(1, 0.25), (5, 0.5), (30, 2), (80, 2), (600, 16)])
def test_the_frame_rate_follows_the_events(seconds, step):
    assert fit(seconds).time.frame_seconds == step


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


def test_retrieval_sees_through_noise_that_a_plain_cosine_cannot():
    random = np.random.default_rng(0)
    embeddings, looks = np.eye(5), np.c_[np.eye(5), np.zeros(5)]
    labels = random.integers(5, size=300)
    seen = looks[labels] + random.normal(size=(300, 1)) * [20, 9, 0, 0, 0, 20]
    seen += random.normal(0, 0.1, seen.shape)
    fitted = SentenceMap.fit(seen[:200], embeddings[labels[:200]], 0.3, 0.001)
    found = (fitted.queries(seen[200:]) @ fitted.keys(embeddings).T).argmax(1)
    assert (
        (found == labels[200:]).mean() > 0.9 > 0.6 > ((seen @ looks.T).argmax(1) == labels).mean()
    )


def test_the_earlier_sentences_tell_two_alike_ones_apart():
    order = Order.fit([np.array([0, 2]), np.array([1, 3])] * 3, np.ones(12), 4)
    for first, second in (0, 2), (1, 3):
        retriever = Retriever(np.ones(4), order, Tuning(order=0.8), k=4)
        assert retriever.retrieve(np.eye(4)[first], 1).rows[0] == first
        assert retriever.retrieve(np.array([0, 0, 0.5, 0.5]), 1).rows[0] == second
