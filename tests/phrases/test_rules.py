import pytest
from hypothesis import given
from hypothesis import strategies as st

from aiem_jax.phrases.grammar import gerund, singular
from aiem_jax.phrases.rules import action_phrases, main_phrases


@pytest.mark.parametrize(
    ("sentence", "phrases"),
    [
        ("peel the onions and cut them into rings", ["peeling onion", "cutting onion"]),
        ("wash and slice 3 large tomatoes", ["washing tomato", "slicing tomato"]),
        ("add salt soy sauce and eggs", ["adding salt", "adding soy sauce", "adding egg"]),
        ("stir in a pinch of baking soda", ["stirring in baking soda"]),
        ("drain the rice rinse it", ["draining rice", "rinsing rice"]),
        ("A man in a red cap is seen throwing two knives.", ["throwing knife"]),
        ("She picks the ball up and sits on a bench.", ["picking up ball", "sitting on bench"]),
        ("The children begin to build a tower.", ["building tower"]),
        ("The windows are washed.", ["washing window"]),
        ("A dog stands next to a swimming pool .", ["standing next to swimming pool"]),
        ("He\u2019s tying the girl's shoes", ["tying shoe"]),
        ("She crimps the pastry", ["crimping pastry"]),  # a verb in no list
        ("Adding Flour", ["adding flour"]),
        ("Final result", ["final result"]),
        ("A man is seen on a stage under bright lights.", ["man on stage"]),
        ("Ein Koch würzt die Suppe im Topf", ["ein koch würzt die"]),
        ("आदमी प्याज काटता", ["आदमी प्याज काटता"]),
        ("it is", ["it is"]),
        (" ... ", []),
    ],
)
def test_phrases_of_a_sentence(sentence, phrases):
    assert action_phrases(sentence) == phrases


def test_spelling():
    bases = [
        "beat",
        "chop",
        "mix",
        "tie",
        "see",
        "squat",
        "unwrap",
        "open",
        "slice",
        "saute",
        "dye",
    ]
    assert " ".join(map(gerund, bases)) == (
        "beating chopping mixing tying seeing squatting unwrapping opening slicing sauteing dyeing"
    )
    plurals = ["berries", "dishes", "pies", "leaves", "glass", "hummus", "scissors"]
    assert " ".join(map(singular, plurals)) == "berry dish pie leaf glass hummus scissors"


def test_subtitles_give_the_action_that_they_dwell_on():
    speech = "hi open door today clean the couch this couch is old so keep cleaning couch thanks"
    assert main_phrases(speech) == ["cleaning couch"]
    assert main_phrases("hi guys welcome to my channel") == []


_WORDS = (
    "the a man he is and , to of it them up in front next cuts cut cutting washed red 2 cups salt"
)


@given(st.text() | st.lists(st.sampled_from(_WORDS.split())).map(" ".join))
def test_any_text_with_a_letter_gives_clean_distinct_phrases(text):
    phrases = action_phrases(text)
    assert phrases or not any(map(str.isalpha, text))
    assert len(set(phrases)) == len(phrases)
    assert all(phrase and phrase == " ".join(phrase.split()) for phrase in phrases)
