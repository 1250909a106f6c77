import numpy as np
import pytest

from aiem_jax.decode.confidence import fit_scores, judged, rescored
from aiem_jax.events import Event
from aiem_jax.settings import Settings


def validation(scores, right):
    """A video for each score. A wrong event has the wrong label."""
    predictions = {
        str(n): [Event(0, 1, "falls" if is_right else "sits", score)]
        for n, (score, is_right) in enumerate(zip(scores, right, strict=True))
    }
    return predictions, [{name: [Event(0, 1, "falls")] for name in predictions}]


def chances(scores, right, asked):
    decode = Settings().fit(fit_scores(Settings(), *validation(scores, right))).decode
    return [rescored(Event(0, 1, "", score), decode).score for score in asked]


def test_overconfident_scores_become_the_share_that_is_right():
    scores = [0.7] * 200 + [0.99] * 200
    right = [True] * 40 + [False] * 160 + [True] * 140 + [False] * 60
    assert chances(scores, right, [0.7, 0.99]) == pytest.approx([0.2, 0.7], abs=0.04)


def test_a_few_events_move_the_scores_only_a_little():
    assert 0.6 < chances([0.6] * 2, [True] * 2, [0.6])[0] < 0.85
    assert chances([], [], [0.6]) == [0.6]


def test_the_order_of_scores_is_kept_even_if_validation_reverses_it():
    low, high = chances([0.2] * 50 + [0.9] * 50, np.arange(100) < 50, [0.0, 1.0])
    assert 0 < low < high < 1


def test_a_key_that_the_user_set_stands():
    mine = Settings().override({"decode.score_slope": 1.0})
    fitted = fit_scores(mine, *validation([0.9] * 100, np.arange(100) < 50))
    assert fitted == {"decode.score_shift": pytest.approx(-np.log(9), abs=0.15)}


def test_an_event_is_right_once_with_the_right_time_and_label():
    left, right = "pulling with the left hand", "pulling with the right hand"
    true = {"a": [Event(0, 4, left), Event(10, 14, left), Event(20, 24, left)], "quiet": []}
    said = [Event(0, 4, left), Event(1, 4, left), Event(10, 14, right), Event(23, 30, left)]
    verdicts = judged({"a": said, "quiet": said[:1]}, [true])
    assert [is_right for _, is_right in verdicts] == [True, False, False, False, False]


def test_free_sentences_need_only_share_enough_words():
    true = {"a": [Event(0, 4, "A man opens the red door."), Event(5, 9, "A dog runs away.")]}
    said = {"a": [Event(0, 4, "the man opens a door"), Event(5, 9, "a car stops there")]}
    assert [is_right for _, is_right in judged(said, [true])] == [True, False]
