"""Leaving packets out must never change a picture."""

import itertools

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aiem_jax.media.skipping import Wanted
from aiem_jax.media.video import Video
from tests.videos import numbered, write_video

FRAMES = 120
X264 = "keyint=12:scenecut=0:bframes=3:b-adapt=0"
X265 = "keyint=12:scenecut=0:bframes=3:b-adapt=0:log-level=none:pools=none:frame-threads=1"
KINDS = {
    "closed.mp4": {"options": {"x264-params": X264}},
    "closed.ts": {"options": {"x264-params": X264}},
    "flat.mkv": {"options": {"x264-params": X264 + ":b-pyramid=none"}},
    "open.mp4": {"options": {"x264-params": X264 + ":open-gop=1"}},
    "refresh.mkv": {"options": {"x264-params": "keyint=12:intra-refresh=1:bframes=0"}},
    "interlaced.ts": {"options": {"x264-params": X264 + ":interlaced=1"}},
    "open.mov": {"codec": "libx265", "options": {"x265-params": X265, "preset": "ultrafast"}},
    "open.ts": {"codec": "mpeg2video", "options": {"g": "12", "bf": "2"}},
    "xvid.mp4": {"codec": "mpeg4", "options": {"g": "12", "bf": "2"}},
    "vp9.webm": {"options": {"g": "12", "cpu-used": "5"}},
}


@pytest.fixture(scope="module", params=KINDS)
def video_and_pictures(request, tmp_path_factory):
    texture = np.random.default_rng(0).integers(0, 30, (48, 80, 3), np.uint8)
    moving = [numbered(index) + np.roll(texture, index, 1) for index in range(FRAMES)]
    path = tmp_path_factory.mktemp("kinds") / request.param
    write_video(path, moving, **KINDS[request.param])
    with Video(path) as video:
        video._reader.can_skip = False
        pictures = list(video.frames(itertools.count(0, 0.1), None))
    assert len(pictures) == FRAMES
    return path, pictures


@settings(max_examples=25)
@given(st.lists(st.integers(0, 2 * FRAMES - 1), min_size=1, max_size=12).map(sorted))
def test_any_times_give_the_pictures_of_a_full_decode(video_and_pictures, half_frames):
    path, pictures = video_and_pictures
    with Video(path) as video:
        seen = list(video.frames([half / 20 for half in half_frames], None))
    assert np.array_equal(seen, [pictures[half // 2] for half in half_frames])


@pytest.mark.parametrize(("every", "most"), [(4.0, 40), (0.5, 100)])
def test_most_unwanted_frames_are_not_decoded(tmp_path, every, most):
    decoded = []
    with Video(write_video(tmp_path / "a.mp4", FRAMES, **KINDS["closed.mp4"])) as video:
        video.on_frame = lambda *frame: decoded.append(frame)
        list(video.frames(itertools.count(0, every), 8))
    assert len(decoded) < most


def test_settings_in_a_keyframe_that_is_passed_over_still_apply(tmp_path):
    """The second part changes size, and says so only in its first keyframe."""
    path, options = tmp_path / "a.ts", {"x264-params": "keyint=10:scenecut=0:bframes=0"}
    with av.open(str(path), "w") as out:
        stream = out.add_stream("libx264", 10, width=80, height=48)
        for first, size in ((0, (80, 48)), (30, (160, 96))):
            pictures = [numbered(first + index, *size) for index in range(30)]
            with av.open(str(write_video(tmp_path / "b.ts", pictures, options=options))) as part:
                for index, old in enumerate(itertools.islice(part.demux(), 30)):
                    units = bytes(old).split(b"\0\0\1")[1:]
                    kept = [unit for unit in units if not index or unit[0] & 31 not in (7, 8)]
                    packet = av.Packet(b"\0" + b"".join(b"\0\0\1" + unit for unit in kept))
                    packet.stream, packet.time_base = stream, old.time_base
                    packet.pts = packet.dts = (first + index) * 9000
                    out.mux(packet)
    with Video(path) as video:
        sparse = list(video.frames([0, 5.5], None))
        dense = list(video.frames(itertools.count(0, 0.1), None))
    assert sparse[1].shape == (96, 160, 3)
    assert np.array_equal(sparse[1], dense[55])


def test_endless_times_are_not_kept():
    wanted = Wanted(itertools.count())
    for start in range(1000):
        wanted.forget_before(start)
        assert wanted.first_from(start + 0.5) == start + 1
    assert len(wanted._held) < 5
