import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aiem_jax.media.video import Video
from aiem_jax.systems.zero_shot.joining import LONGEST_EVENT, NOTHING, Joiner, Matcher
from aiem_jax.systems.zero_shot.looks import Look, looks

AXES = np.eye(3 + len(NOTHING), dtype=np.float32)
MATCHER = Matcher(["a", "b"], AXES[:-1], scale=100, bias=-20)
# What one second can show: a phrase, a blur, something in no list, or a near tie.
SECONDS = {
    "a": AXES[0],
    "b": AXES[1],
    "-": AXES[2],
    "?": AXES[-1],
    "A": 0.71 * AXES[0] + 0.704 * AXES[1],
    "B": 0.704 * AXES[0] + 0.71 * AXES[1],
}


def events_of(script):
    """Each event, and the time at which it was given out."""
    joiner = Joiner(MATCHER)
    for time, second in enumerate(script):
        yield from ((event, time) for event in joiner.add(Look(time, SECONDS[second], time)))
    yield from ((event, len(script)) for event in joiner.finish(len(script)))


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("aaabbb", [(0, 3, "a"), (3, 6, "b")]),
        ("aabaa-a", [(0, 7, "a")]),
        ("--aa--aa???", [(2, 4, "a"), (6, 8, "a")]),
        ("aa-bb", [(0, 2, "a"), (3, 5, "b")]),
        ("aaab", [(0, 3, "a")]),
        ("AAABBAA", [(0, 7, "a")]),
        ("a", [(0, 1, "a")]),
        ("", []),
    ],
)
def test_runs_become_events(script, expected):
    assert [(e.start, e.end, e.sentence) for e, _ in events_of(script)] == expected


def test_an_event_lists_its_phrases_and_none_of_the_silencers():
    ((event, _),) = events_of("BB")
    assert event.phrases == ("b", "a")


def test_an_endless_scene_still_gives_events():
    first, second = itertools.islice(events_of(itertools.repeat("a")), 2)
    assert (first[0].end, second[0].start) == (LONGEST_EVENT, LONGEST_EVENT)


@given(st.text("".join(SECONDS), max_size=20))
def test_events_are_prompt_and_in_order(script):
    end = 0
    for event, given_at in events_of(script):
        assert end <= event.start < event.end <= given_at <= event.end + 2
        end = event.end


def test_a_cut_is_placed_between_looks_that_are_embedded_once_a_second():
    frames = ((n / 8, np.full((28, 28, 3), 200 * (n >= 11), np.uint8)) for n in range(20))
    with Video(frames) as video:
        seen = list(looks(video, lambda images: images[:, 0, 0], 28))
    assert [(look.time, look.embedding[0]) for look in seen] == [(0, 0), (1, 0), (2, 200)]
    assert seen[2].since == 11 / 8
