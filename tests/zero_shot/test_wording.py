import operator
from types import SimpleNamespace

import pytest
from hypothesis import given, strategies

from aiem_jax.decode.writer import Sentence
from aiem_jax.events import Event
from aiem_jax.zero_shot import wording
from aiem_jax.zero_shot.claims import Claim, claim_of
from aiem_jax.zero_shot.merging import LONGEST_EVENT, merged, says_the_same
from aiem_jax.zero_shot.trimming import main_clause
from aiem_jax.zero_shot.weighing import Evidence, choose


def written(text, finished=True):
    """A word with a question mark is one that the writer was unsure of."""
    log_probs = tuple(-2.0 if "?" in word else -0.1 for word in text.split())
    return Sentence(text.replace("?", ""), 0, 1, finished, log_probs)


@pytest.mark.parametrize(
    ("answer", "claimed"),
    [
        ("A man in a red shirt and jeans is reading a book on a sofa", "A man is reading a book"),
        ("The video shows a dog chasing a ball while it rains", "A dog is chasing a ball"),
        ("A security camera captures a van turning left", "A van is turning left"),
        (
            "A child is folding a black and white sheet",
            "A child is folding a black and white sheet",
        ),
        (
            "A cook is standing in front of a stove, stirring",
            "A cook is standing in front of a stove",
        ),
        ("A man is putting a bag on a bed in a room", "A man is putting a bag on a bed"),
        ("A man is opening a closet/cabinet", "A man is opening a closet"),
        ("Two men carry a box", "Two men are carrying a box"),
        ("A man and a woman are dancing", "A man and a woman are dancing"),
        ("A woman? is walking a dog", "A person is walking a dog"),
        ("A car is driving on a wet? road", "A car is driving on a road"),
        ("A boy is eating a red? apple", "A boy is eating an apple"),
        ("In this image, there is a man walking a dog", "A man is walking a dog"),
        ("In this image, we can see a dog chasing a ball", "A dog is chasing a ball"),
        ("A close-up view of a hand stirring soup", "A hand is stirring soup"),
        ("An aerial view shows a warehouse with shelves", None),
        ("A chess game is underway, with two players", "A chess game is in progress"),
        ("Three? people are working", "People are working"),
        ("The person is holding a small object", None),
        ("The street is empty", None),
        ("A room with a door and a table", None),
        ("A bustling shopping mall", None),
        ("", None),
    ],
)
def test_an_answer_claims_who_does_what(answer, claimed):
    claim = claim_of(written(answer))
    assert (claim and claim.sentence) == claimed


def test_a_claim_is_as_sure_as_its_weakest_word():
    assert claim_of(written("A man is holding a? cup, smiling?")).log_prob == -0.1
    assert claim_of(written("A man is holding a cup?, smiling")).log_prob == -2


def test_an_answer_that_was_cut_off_loses_its_last_part():
    assert (
        main_clause("A boy is kicking a ball in a large green", False) == "A boy is kicking a ball"
    )
    assert main_clause("A boy is kicking a large green", False) == ""


WORDS = ["a", "man", "is", ",", "and", "in", "with", '"', "sitting", "box", "/", "putting"]


@given(strategies.lists(strategies.sampled_from(WORDS)))
def test_a_claim_adds_no_word(parts):
    if claim := claim_of(Sentence(" ".join(parts), 0, 1)):
        said = set(claim.sentence.lower().replace(",", " ").split())
        assert said <= {*parts, "is", "are", "boxing", "manning"} and claim.question


def sight(description, action, held="The person is holding nothing", denied=()):
    questions = wording.DESCRIBE, wording.WHAT_HAPPENS, wording.WHAT_IS_HELD
    return SimpleNamespace(
        answer=dict(zip(questions, map(written, (description, action, held)), strict=True)).get,
        odds=lambda asked: [-2 if question in denied else 2 for question in asked],
    )


def confirmed(*answers, denied=(), travels=False):
    claims = wording.confirmed(sight(*answers, denied=denied), travels)
    return {claim.driving().sentence for claim in claims}


def test_what_the_writer_denies_when_asked_again_is_not_said():
    answers = "A man is walking down a hallway", "A man is cleaning"
    denied = ["Is the person walking down a hallway?", "Is the person cleaning?"]
    assert confirmed(*answers, denied=denied) == {"A man is walking"}
    assert len(confirmed(*answers)) == 3


def test_a_person_whom_the_description_lacks_must_be_confirmed():
    answers = "A road with a tree", "A man is crossing the road"
    assert confirmed(*answers, denied=[wording.ANYONE]) == set()
    assert confirmed(*answers) == {"A man is crossing the road"}


def test_a_game_is_an_event_and_a_row_of_bottles_is_none():
    assert confirmed("A game is in progress", "Three bottles are lined up") == {
        "A game is in progress"
    }


def test_a_parked_van_is_driving_if_it_travels_and_else_no_event():
    answers = ["A van is parked on a street"] * 2
    assert confirmed(*answers, travels=True) == {"A van is driving on a street"}
    assert confirmed(*answers) == set()


SURE, UNSURE, SEEN, UNSEEN = -0.5, -2, -1, -8


@pytest.mark.parametrize(
    ("action", "log_prob", "odds", "logit", "wins"),
    [
        ("reading a book", SURE, 2, UNSEEN, True),
        ("reading a book", UNSURE, 2, SEEN, False),
        ("holding a cup", SURE, 3.5, SEEN, True),
        ("holding a cup", SURE, 1, UNSEEN, False),
        ("holding a cup", UNSURE, 3.5, SEEN, False),
    ],
)
def test_an_action_beats_a_posture_only_if_it_is_well_supported(
    action, log_prob, odds, logit, wins
):
    posture = Evidence(Claim("A man", "sitting at a table", SURE), 2.5, SEEN)
    other = Evidence(Claim("A man", action, log_prob), odds, logit)
    claim, score = choose([posture, other], travels=False)
    assert (claim == other.claim) == wins and score > 0.5


def test_an_action_scores_below_a_posture_on_the_same_evidence():
    action, posture = (
        choose([Evidence(Claim("A man", action, SURE), 2, SEEN)], travels=False)[1]
        for action in ("cooking in a kitchen", "standing in a kitchen")
    )
    assert 0.5 < action < posture < 1


EVIDENCE = strategies.builds(
    Evidence,
    strategies.builds(
        Claim,
        strategies.just("A man"),
        strategies.sampled_from(["walking", "sitting down", "holding a cup", "reading a book"]),
        strategies.floats(-4, 0),
    ),
    strategies.floats(0, 5),
    strategies.floats(-15, 5),
)


@given(strategies.lists(EVIDENCE, min_size=1, max_size=4), strategies.booleans())
def test_a_likely_claim_is_never_given_up_for_an_unlikely_one(candidates, travels):
    alone = [choose([evidence], travels)[1] for evidence in candidates]
    assert choose(candidates, travels)[1] >= min(max(alone), 0.5)


def test_driving_is_doubted_where_nothing_travels():
    driving = [Evidence(Claim("A person", "driving a car", UNSURE), 2, SEEN)]
    assert choose(driving, travels=True)[1] > 0.5 > choose(driving, travels=False)[1]


@pytest.mark.parametrize(
    ("other", "same"),
    [
        ("A person is sitting at a wooden table.", True),
        ("A young man is sitting at the desk.", True),
        ("A man is sitting.", True),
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
