import numpy as np
import pytest
from scipy import stats

from aiem_jax.metrics.intervals import MOST_BLOCKS, estimate, jackknife_weights


def mean_of(scores, units=None):
    """`scores` is [seeds, videos]."""
    weights = jackknife_weights(units or range(scores.shape[1]))
    return estimate(scores @ weights.T / weights.sum(1))


@pytest.mark.parametrize("shape", [(1, 9), (9, 1)])
def test_videos_alone_or_seeds_alone_give_students_interval(shape):
    scores = np.random.default_rng(0).normal(size=shape)
    low, high = stats.ttest_1samp(scores.ravel(), 0).confidence_interval()
    assert mean_of(scores) == pytest.approx(((low + high) / 2, (high - low) / 2))


def test_copies_within_a_group_add_no_certainty():
    scores = np.random.default_rng(0).normal(size=(1, 6))
    grouped = mean_of(np.repeat(scores, 4, 1), np.repeat(range(6), 4).tolist())
    assert grouped == pytest.approx(mean_of(scores))


def test_one_score_has_no_interval_and_equal_scores_have_an_empty_one():
    assert mean_of(np.ones((1, 1))) == (1, None)
    assert mean_of(np.ones((2, 3))) == (1, 0)


@pytest.mark.parametrize("seeds, videos", [(3, 8), (5, 80), (3, 3 * MOST_BLOCKS)])
def test_intervals_hold_the_truth_about_95_times_in_100(seeds, videos):
    random, held = np.random.default_rng(0), []
    for _ in range(400):
        of_seeds, of_videos = random.normal(0, 0.1, (seeds, 1)), random.normal(size=videos)
        mean, margin = mean_of(of_seeds + of_videos + random.normal(0, 0.5, (seeds, videos)))
        held.append(abs(mean) <= margin)
    assert 0.9 <= np.mean(held) <= 0.99
