import cProfile
import pstats

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from aiem_jax.config import load_settings
from aiem_jax.events import Event
from aiem_jax.online.time_tokens.examples import Examples, Timeline
from aiem_jax.text.time_tokens import time_format
from aiem_jax.text.vocabulary import Vocabulary

SETTINGS = load_settings("aiem_small").override({"time.segments": 6, "data.speed_change": 2.0})
TIMES = time_format(SETTINGS.time)
EXAMPLES = Examples(SETTINGS, Vocabulary.learn([], 256, TIMES.bins))


@given(st.lists(st.integers(8, 60), min_size=1, max_size=9), st.integers(0, 10_000))
def test_a_crops_targets_name_the_images_that_it_shows(eighths, seed):
    edges = np.r_[0, np.cumsum(eighths)] / 8
    events = [Event(edges[n], edges[n + 1], "abcdefghi"[n]) for n in range(len(eighths))]
    lengths = EXAMPLES.lengths([Timeline(events, edges[-1])])
    images, targets, _ = EXAMPLES.make(Timeline(events, edges[-1]), 64, np.random.default_rng(seed))
    shows = [
        int(np.searchsorted(edges, (image + 1) / 2, "right")) - 1 if image >= 0 else None
        for image in images
    ]

    ids, said = EXAMPLES.vocabulary.ids, {}
    for segment in set(targets.segments) - {-1}:
        target = targets.labels[targets.segments == segment].tolist()
        assert len(target) <= lengths.target
        for start, end, *word in np.reshape(target[:-1], (-1, 4)):
            frames = [4 * (segment + 1) - (ids.size - token) for token in (start, end)]
            said["abcdefghi".index(EXAMPLES.vocabulary.decode(word))] = frames
    ended = {event for event in shows if event is not None and event != shows[-1]}
    # An event starts at the first image that shows it, and ends at the first that no longer does.
    assert said == {n: [shows.index(n), shows.index(n) + shows.count(n)] for n in ended}


@given(st.integers(0, 10_000))
def test_a_crop_that_is_too_full_keeps_some_segments_whole(seed):
    events = [Event(n, n + 1, "abc") for n in range(30)]
    whole, cut = (
        EXAMPLES.make(Timeline(events, 30.0), length, np.random.default_rng(seed)).targets
        for length in (256, 32)
    )
    kept = set(cut.segments) - {-1}
    assert kept and kept < set(whole.segments) - {-1}
    for segment in kept:
        mine, theirs = (part.labels[part.segments == segment].tolist() for part in (cut, whole))
        assert mine == theirs


def test_a_crop_of_a_three_hour_video_takes_no_more_work_than_one_of_a_short_one():
    def calls(seconds):
        video = Timeline([Event(n, n + 4, "abc") for n in range(0, seconds, 4)], seconds)
        with cProfile.Profile() as profile:
            for seed in range(20):
                EXAMPLES.make(video, 64, np.random.default_rng(seed))
        return pstats.Stats(profile).total_calls

    assert calls(3 * 3600) < 1.1 * calls(60)
