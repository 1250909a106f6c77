import operator

import numpy as np
import pytest
from hypothesis import given, strategies

from aiem_jax.decode.writer import Sentence
from aiem_jax.events import Event
from aiem_jax.systems.zero_shot.merging import LONGEST_EVENT, merged, says_the_same
from aiem_jax.systems.zero_shot.trimming import shortenings
from aiem_jax.systems.zero_shot.wording import choose, drafts


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        (
            "A man in a red shirt and jeans is reading a book on a sofa, possibly a novel",
            ["A man is reading a book", "A man is reading a book on a sofa"],
        ),
        ("The video shows a dog chasing a ball while it rains", ["A dog chasing a ball"]),
        (
            "A child is folding a black and white sheet",
            ["A child is folding a black and white sheet"],
        ),
        (
            "A cook is standing in front of a stove, stirring",
            [
                "A cook is standing in front of a stove",
                "A cook is standing in front of a stove, stirring",
            ],
        ),
        ("Two men carry a box", ["Two men carry a box"]),
        ("A room with a door and a table", []),
        ("A bustling shopping mall", []),
        ("", []),
    ],
)
def test_a_sentence_is_cut_to_its_main_clause(written, kept):
    assert shortenings(written) == kept


def test_an_answer_that_was_cut_off_loses_its_last_part():
    assert shortenings("A boy is kicking a ball in a large green", False) == [
        "A boy is kicking a ball"
    ]


@given(
    strategies.lists(
        strategies.sampled_from(["a", "man", "is", ",", "and", "in", "with", '"', "sitting", "box"])
    )
)
def test_cutting_adds_no_word(parts):
    for text in shortenings(" ".join(parts)):
        assert text and set(text.lower().replace(",", " ").split()) <= set(parts)


def test_a_person_needs_the_plain_description_too():
    def of(*answers):
        return drafts(*(Sentence(text, 0, 1) for text in answers))

    assert of("An empty road with a tree", "A man is crossing the road") == []
    assert of("A road with two people", "A man is crossing the road") == [
        "A man is crossing the road"
    ]
    assert of("A road with a car", "A car is turning") == ["A car is turning"]


def test_movement_wins_a_close_choice_and_the_score_follows_the_support():
    texts = ["A car is parked in a parking lot", "A car is driving on a road"]
    close, clear = choose(texts, np.array([-5, -7])), choose(texts, np.array([-5, -15]))
    assert (close[0], clear[0]) == (texts[1], texts[0])
    assert clear[1] > close[1] > 0.5 > choose(texts, np.array([-20, -20]))[1]


@pytest.mark.parametrize(
    ("other", "same"),
    [
        ("A person is sitting at a wooden desk in a room.", True),
        ("A young man is sitting at the desk.", True),
        ("A woman is sitting at a desk.", False),
        ("A man is sitting at a desk, drinking.", False),
        ("A man is sitting on a bed.", False),
    ],
)
def test_what_says_the_same(other, same):
    sentence = "A man is sitting at a desk."
    assert says_the_same(sentence, other) == says_the_same(other, sentence) == same


def test_only_neighbours_that_touch_are_merged_under_the_surer_score():
    events = [Event(0, 5, "a", 0.6), Event(3, 8, "a", 0.9), None, Event(12, 14, "a")]
    events += [Event(14, 16, "b"), Event(17, 18, "b")]
    assert list(merged(events, operator.eq)) == [Event(0, 8, "a", 0.9), *events[3:]]


def test_a_stream_that_never_changes_still_gives_events():
    endless = (Event(5 * n, 5 * n + 5, "a") for n in range(10**9))
    assert next(merged(endless, operator.eq)) == Event(0, LONGEST_EVENT, "a")
