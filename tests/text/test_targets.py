import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aiem_jax.data.annotations import read_annotations
from aiem_jax.events import Event
from aiem_jax.settings import Time
from aiem_jax.text.targets import Span, read_events, segment_targets, usable
from aiem_jax.text.time_tokens import time_format
from aiem_jax.text.tokens import pack
from aiem_jax.text.vocabulary import Vocabulary, one_line

FORMATS = {
    "video": Time(),
    "uneven": Time(segments=7, bins=100),
    "global": Time(online=False),
    "stream": Time("stream", frames_per_segment=4),
}


def round_trip(events, duration, times, vocabulary, max_tokens):
    """Checks kept events against their originals, and counts the kept and the dropped."""
    spans = [Span(e.start, e.end, vocabulary.encode(e.sentence)) for e in events]
    targets, dropped = segment_targets(spans, duration, times, vocabulary.ids, max_tokens)
    originals = iter(sorted(events, key=lambda event: (event.end, event.start)))
    kept = 0
    for segment, target in enumerate(targets):
        assert len(target) <= max_tokens
        if len(target) == 1:
            continue
        first_start, first_end, last_end = times.limits(segment, duration)
        bins = np.reshape(
            [t - vocabulary.ids.first_time for t in target if t >= vocabulary.ids.first_time],
            (-1, 2),
        )
        assert all(first_start <= s <= e and first_end <= e <= last_end for s, e in bins), "grammar"
        for event in read_events(target, [0.0] * len(target), segment, duration, times, vocabulary):
            assert 0 <= event.start < event.end <= duration + 1e-6
            assert any(
                is_within_one_bin(event, original, duration, times) for original in originals
            )
            kept += 1
    return kept, dropped


def is_within_one_bin(event, original, duration, times):
    if hasattr(times, "step"):  # the stream's coarse bins grow by 11% each
        near, far = times.step, max(times.step, 0.12 * (original.end + 2 - original.start))
    else:
        near = far = duration / (times.bins - 1)
    close = (
        abs(event.start - original.start) <= far + 1e-3
        and abs(event.end - original.end) <= near + 1e-3
    )
    return close and event.sentence == one_line(original.sentence)


@pytest.fixture(scope="module")
def vocabularies():
    return {
        name: Vocabulary.learn(["cut the onion"] * 2, 300, time_format(time).bins)
        for name, time in FORMATS.items()
    }


@pytest.mark.parametrize("name", FORMATS)
@given(
    duration=st.integers(1, 6400).map(lambda n: n / 8),
    shares=st.lists(
        st.tuples(*[st.one_of(st.floats(0, 1), st.integers(0, 32).map(lambda n: n / 32))] * 2),
        max_size=6,
    ),
)
def test_any_events_come_back_within_one_bin(vocabularies, name, duration, shares):
    events = usable(
        [
            Event(min(pair) * duration, max(pair) * duration, f" cut\n{n} é")
            for n, pair in enumerate(shares)
        ],
        duration,
    )
    assert round_trip(events, duration, time_format(FORMATS[name]), vocabularies[name], 128) == (
        len(events),
        0,
    )


@pytest.mark.parametrize("name", ["video", pytest.param("stream", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("file", "split", "count"),
    [
        ("youcook2/youcookii_annotations_trainval.json", "train", 10_337),
        ("youcook2/youcookii_annotations_trainval.json", "val", 3_492),
        ("activitynet/train.json", "train", 37_421),
        ("activitynet/val_1.json", "val", 17_505),
        ("activitynet/val_2.json", "val", 17_031),
    ],
)
def test_every_real_event_comes_back_or_is_counted(shared, name, file, split, count):
    (videos,) = read_annotations(shared / "data/annotations" / file, split)
    times = time_format(FORMATS[name])
    vocabulary = Vocabulary.learn(
        [e.sentence for v in list(videos.values())[:2000] for e in v.events], 4096, times.bins
    )
    kept = dropped = unusable = 0
    for video in videos.values():
        events = usable(video.events, video.duration)
        back, lost = round_trip(events, video.duration, times, vocabulary, 128)
        kept, dropped, unusable = (
            kept + back,
            dropped + lost,
            unusable + len(video.events) - len(events),
        )
    print(f"{file} {split}: {kept} back, {dropped} did not fit, {unusable} outside their video")
    assert kept + dropped + unusable == count
    assert dropped + unusable < count / 500


def test_an_event_that_does_not_fit_is_dropped_whole(vocabularies):
    vocabulary, times = vocabularies["video"], time_format(FORMATS["video"])
    events = [
        Event(0, 9, "cut the onion"),
        Event(0, 9.5, "cut the onion " * 3),
        Event(5, 10, "cut"),
    ]
    assert round_trip(events, 160, times, vocabulary, 10) == (2, 1)


def test_a_stream_token_means_the_same_in_every_segment():
    times = time_format(FORMATS["stream"])
    early, late = (
        times.encode(t - 7.3, t - 0.6, times.segment_of(t, math.inf), math.inf)
        for t in (20, 36_000)
    )
    assert early == late == (times.bins - 15, times.bins - 2)


def test_packing_shifts_each_target_on_its_own(vocabularies):
    ids = vocabularies["video"].ids
    packed = pack([[ids.eos], [5, 6, ids.eos]], ids, 5)
    assert packed.inputs[:4].tolist() == [ids.bos, ids.bos, 5, 6]
    assert packed.labels[:4].tolist() == [ids.eos, 5, 6, ids.eos]
    assert packed.segments.tolist() == [0, 1, 1, 1, -1]
    assert packed.positions[:4].tolist() == [0, 0, 1, 2]
