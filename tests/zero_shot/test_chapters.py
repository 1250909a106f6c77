import itertools
import math
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings, strategies

from aiem_jax.events import Event
from aiem_jax.zero_shot import motion, titles, topics
from aiem_jax.zero_shot.chapters import Chapters, is_talk, slide_changes
from aiem_jax.zero_shot.looks import looks
from tests.zero_shot.scenes import footage, slide

TOPICS = ["soil", "seeds", "water", "pests"]


def embed(texts, batch=None):
    return np.array([[topic in text for topic in TOPICS] for text in texts], float)


def chapters(cues, duration, slides=()):
    divide = Chapters("")
    divide._encoder = SimpleNamespace(embed=embed)
    return divide(cues, duration, slides)


def talk(*texts):
    return [Event(5 * n, 5 * n + 4.5, text) for n, text in enumerate(texts)]


def test_chapters_follow_the_topics_and_are_named_by_them():
    counts = zip(TOPICS, (12, 8, 10, 9), strict=True)
    cues = talk(*(f"We look at the {topic}." for topic, count in counts for _ in range(count)))
    found = {each.start: each.sentence for each in chapters(cues, 200)}
    assert {60: "Seeds", 100: "Water", 150: "Pests"}.items() <= found.items()


@pytest.mark.parametrize("at", [4, 5])
def test_a_pause_or_a_new_slide_places_the_cut_within_one_topic(at):
    cues = talk(*["We look at the soil."] * 12)
    assert 5 * at in [each.start for each in chapters(cues, 60, [5 * at - 0.5])]
    cues[at - 1] = Event(5 * at - 5, 5 * at - 4, cues[0].sentence)
    assert 5 * at in [each.start for each in chapters(cues, 60)]


def test_usual_parts_get_their_usual_titles():
    body = ["Things you'll need: a spade.", *["We dig the soil."] * 5]
    cues = talk(*["Hello, seeds."] * 3, *body, "Thanks for watching, pests.", *["Bye, pests."] * 2)
    found = [each.sentence for each in chapters(cues, 60)]
    assert found == ["Introduction", "Things you'll need", "Conclusion"]


def test_lines_become_sentences_without_their_notes():
    cues = [
        Event(0, 1, "we dig"),
        Event(1, 2, "[Music]"),
        Event(1.5, 3, "here."),
        Event(3, 4, "So"),
    ]
    assert topics.sentences_of(cues) == [Event(0, 3, "we dig here."), cues[3]]


def test_a_title_is_a_phrase_without_its_small_words():
    found = titles.candidates(["Now we'll remove the old filter, okay?"])
    assert [text for text, _ in found] == ["remove old filter", "old filter", "filter"]


def test_only_much_speech_makes_a_talk():
    cues = talk(*["Soil."] * 12)
    assert is_talk(cues, 100) and not is_talk(cues[:6], 30) and not is_talk(cues, math.inf)


def test_slides_change_where_their_text_does():
    frames = footage(
        (3, None, slide("Soil", "and compost")), (2, None, slide("", "", "Sowing seeds"))
    )
    assert slide_changes(looks(motion.track(frames))) == [3]


@settings(max_examples=50, deadline=None)
@given(
    strategies.lists(
        strategies.tuples(
            strategies.floats(0, 99),
            strategies.sampled_from([0, 3, math.inf]),
            strategies.text("a1 .,&'[]\u571f", max_size=12),
        )
    )
)
def test_any_transcript_gives_titled_chapters_that_follow_each_other(cues):
    found = chapters([Event(start, start + length, text) for start, length, text in cues], 100)
    assert all(each.sentence and each.start < each.end <= 100 for each in found)
    assert all(one.end == other.start for one, other in itertools.pairwise(found))
