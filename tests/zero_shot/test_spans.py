import gc
import itertools

import numpy as np
import pytest

from aiem_jax.media.video import Video
from aiem_jax.zero_shot import motion
from aiem_jax.zero_shot.looks import Look, looks
from aiem_jax.zero_shot.spans import (
    LONGEST,
    SHARED,
    SHORTEST_PART,
    clearest_change,
    motion_and_layout,
    spans,
)
from tests.videos import write_video
from tests.zero_shot.scenes import backdrop, embed_color, footage, slide


def spans_in(frames, embed=lambda look: embed_color(look.picture), shortest_shot=0):
    return filter(None, spans(looks(motion.track(frames)), embed, shortest_shot))


def times(frames):
    return np.array([(span.start, span.end) for span in spans_in(frames)])


def times_in_video(source):
    with Video(source) as video:
        return times(motion.pictures(video))


def near(*expected, within=0.3):
    return pytest.approx(np.array(expected), abs=within)


@pytest.mark.parametrize("side", [5, 30])
def test_each_thing_that_crosses_a_fixed_camera_is_a_span(side):
    frames = footage((3, None), (2, "red"), (3, None), (1.5, "red"), (3, None), side=side)
    assert times(frames) == near((3, 5), (8, 9.5))


def test_a_change_of_meaning_divides_one_shot():
    assert times(footage((5, "red"), (6, "blue"))) == near((0, 5 + SHARED), (5 - SHARED, 11))


def test_a_change_of_movement_divides_one_shot():
    def turning():
        for time, picture in footage((7, "red"), (6, "red"), side=30):
            yield time, picture[::-1] if time >= 7 else picture

    first, _ = spans_in(turning(), motion_and_layout)
    assert first.end == pytest.approx(7 + SHARED, abs=0.2)


def test_quick_shots_can_be_kept_together():
    light = backdrop(1, 200, 250)
    frames = footage((2, "red"), (2, "blue", light), (2, "red"))
    assert [round(span.end) for span in spans_in(frames, shortest_shot=3)] == [4, 6]


def test_frames_are_spread_and_closer_where_more_moves():
    frames = list(footage((4, "red"), side=5)) + list(footage((8, "red"), side=40))[32:]
    [span] = spans_in(frames)
    shown = [look.start for look in span.looks if any(p is look.picture for p in span.pictures(4))]
    assert len(shown) == 4 and shown[0] < 4 <= shown[1]


@pytest.mark.parametrize("rate", [8, 0.2])
def test_each_still_slide_is_a_span(rate):
    one, two = slide("Sales by region", "Europe grew"), slide("Hiring", "", "Two engineers in May")
    assert times(footage((5, None, one), (5, None, two), rate=rate)) == near((0, 5), (5, 10))


def test_a_cut_is_placed_to_the_frame_and_a_still_shot_gives_nothing():
    light, dark = backdrop(1, 200, 250), backdrop(2, 0, 50)
    frames = footage((2.375, "red"), (2, "blue", light), (1.5, None, dark), (2, "red"))
    assert times(frames) == near((0, 2.375), (2.375, 4.375), (5.875, 7.875), within=0.13)


@pytest.mark.parametrize("rate", [0.5, 1, 30])
def test_any_frame_rate_shows_movement(rate):
    found = times_in_video(footage((4, None), (8, "red"), (6, None), rate=rate))
    assert found[[0, -1], [0, 1]] == near(4, 12, within=1.01)


def _noise(picture, time, chance):
    return picture + chance.normal(0, 8, picture.shape)


def _flicker(picture, time, chance):
    return picture * chance.uniform(0.7, 1.3)


def _light_switched_on(picture, time, chance):
    return picture * np.linspace(1, 1.6 if time > 3 else 1, picture.shape[1])[:, None]


def _shake(picture, time, chance):
    return np.pad(picture, ((1, 1), (1, 1), (0, 0)), "edge")[chance.integers(2) :][:96, :128]


def _clock(picture, time, chance):
    picture[2:5, 2:5] = 255 * np.random.default_rng(int(time)).integers(2, size=(3, 3, 1))
    return picture


def _one_damaged_frame(picture, time, chance):
    picture[:48] *= time != 3
    return picture


@pytest.mark.parametrize(
    "disturb", [_noise, _flicker, _light_switched_on, _shake, _clock, _one_damaged_frame]
)
def test_a_still_scene_gives_nothing_and_costs_no_embedding(disturb):
    chance = np.random.default_rng(0)
    frames = (
        (time, np.clip(disturb(picture, time, chance), 0, 255).astype(np.uint8))
        for time, picture in footage((6, None))
    )
    assert not list(spans_in(frames, lambda _: pytest.fail("a still picture was embedded")))


def test_coarse_compression_is_no_movement(tmp_path):
    chance = np.random.default_rng(0)
    pictures = [
        _noise(picture, time, chance).clip(0, 255).astype(np.uint8)
        for time, picture in footage((5, None), (3, "red"), (5, None))
    ]
    path = write_video(tmp_path / "a.mp4", pictures, fps=8, options={"crf": "40", "g": "6"})
    assert times_in_video(path) == near((5, 8), within=0.7)


@pytest.mark.parametrize("seed", range(3))
def test_spans_are_in_order_prompt_and_never_depend_on_later_frames(seed):
    chance = np.random.default_rng(seed)
    story = [(chance.uniform(1, 6), chance.choice(["red", "blue", None])) for _ in range(8)]
    frames, given, read = list(footage(*story)), [], 0

    def counted():
        nonlocal read
        for read, frame in enumerate(frames, 1):  # noqa: B007
            yield frame

    for span in spans_in(counted()):
        assert read / 8 <= span.end + LONGEST
        given.append((span.start, span.end, read))
    assert len(given) >= 2
    assert all(a[1] - 2 * SHARED <= b[0] < b[1] for a, b in itertools.pairwise(given))
    other_future = [(time, 255 - picture) for time, picture in frames[given[1][2] :]]
    assert times(frames[: given[1][2]] + other_future)[:2].tolist() == [
        list(span[:2]) for span in given[:2]
    ]


def test_endless_movement_is_held_in_flat_memory():
    most = 2 * LONGEST + 2 * motion.RATE
    for span in spans_in(footage((1e9, "red"))):
        held = sum(type(thing) in (Look, motion.Frame) for thing in gc.get_objects())
        assert held <= most
        if span.end > most:  # by now, keeping a look of each second would fail
            break


def test_the_clearest_change_is_the_best_split_of_all():
    rows = np.random.default_rng(0).normal(size=(12, 4))

    def spread(part):
        return np.square(part - part.mean(0)).sum()

    explained = {
        n: spread(rows) - spread(rows[:n]) - spread(rows[n:]) for n in range(SHORTEST_PART, 12)
    }
    best = max(explained, key=explained.get)
    assert clearest_change(rows) == (best, pytest.approx(explained[best]))
