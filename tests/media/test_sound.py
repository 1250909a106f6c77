import io
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest

from aiem_jax.errors import AiemError
from aiem_jax.media.sound import NoSoundError, Sound
from tests.sounds import RATE, babble, loud_spans, silence, write_sound
from tests.videos import write_video

TWO_WORDS = np.concatenate([silence(1), babble(1), silence(2), babble(1), silence(3)])


def read(source):
    with Sound(source) as sound:
        samples = np.concatenate(list(sound.samples(RATE)))
    assert sound.end >= sound.position == len(samples) / RATE
    return samples


def assert_loud_at(source, spans):
    np.testing.assert_allclose(loud_spans(read(source)), spans, atol=0.2)


@pytest.mark.parametrize(
    ("name", "codec", "how"),
    [
        ("a.wav", "pcm_s16le", {}),  # it ends in zeros, as a cut-off download does
        ("a.wav", "pcm_s24le", {"rate": 44_100, "layout": "5.1"}),
        ("a.aiff", "pcm_s16be", {}),
        ("a.flac", "flac", {}),
        ("a.mp3", "libmp3lame", {"rate": 44_100, "layout": "stereo"}),
        ("a.m4a", "aac", {}),
        ("a.opus", "libopus", {"rate": 48_000}),
    ],
)
def test_sound_files_keep_their_times(tmp_path, name, codec, how):
    assert_loud_at(write_sound(tmp_path / name, TWO_WORDS, codec, **how), [[1, 2], [4, 5]])


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4", "a.ts", "a.flv"])
def test_sound_that_starts_late_keeps_its_times(tmp_path, name):
    pictures = np.arange(0, 80, 0.5)
    path = write_sound(tmp_path / name, {70: TWO_WORDS}, "aac", pictures=pictures)
    assert_loud_at(path, [[71, 72], [74, 75]])


def test_sound_that_starts_late_in_a_pipe_keeps_its_times(tmp_path):
    path = write_sound(tmp_path / "a.mkv", {1: TWO_WORDS}, "flac", pictures=np.arange(0, 9, 0.5))
    assert_loud_at(SimpleNamespace(read=io.BytesIO(path.read_bytes()).read), [[2, 3], [5, 6]])


@pytest.mark.parametrize("name", ["a.mkv", "a.ts"])
def test_a_gap_in_the_track_is_silence(tmp_path, name):
    parts = {100: babble(1), 105: babble(1), 190: babble(1)}
    path = write_sound(tmp_path / name, parts, "aac", pictures=np.arange(100, 192, 0.5))
    assert_loud_at(path, [[0, 1], [5, 6], [90, 91]])


def test_time_starts_with_sound_that_comes_before_the_pictures(tmp_path):
    path = write_sound(tmp_path / "a.mkv", {10: TWO_WORDS}, "aac", pictures=np.arange(13, 18, 0.5))
    assert_loud_at(path, [[1, 2], [4, 5]])


@pytest.mark.parametrize("second_clock", [0, 5000])
def test_joined_broadcasts_follow_each_other_even_in_another_form(tmp_path, second_clock):
    joined = b""
    for start, how in (100, {}), (second_clock, {"rate": 48_000, "layout": "stereo"}):
        pictures = start + np.arange(0, 8, 0.5)
        part = write_sound(tmp_path / "a.ts", {start: TWO_WORDS}, "aac", pictures=pictures, **how)
        joined += part.read_bytes()
    spans = loud_spans(read(io.BytesIO(joined)))
    np.testing.assert_allclose(spans, [[1, 2], [4, 5], [9, 10], [12, 13]], atol=0.3)


def test_a_pipe_gives_the_same_samples_as_a_file(tmp_path):
    path = write_sound(tmp_path / "a.ts", {3: TWO_WORDS}, "aac", pictures=np.arange(0, 11, 0.5))
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as cat:
        np.testing.assert_array_equal(read(cat.stdout), read(path))


def test_a_wav_that_was_written_to_a_pipe_is_whole(tmp_path):
    data = bytearray(write_sound(tmp_path / "a.wav", TWO_WORDS).read_bytes())
    data[4:8] = (0x7FFFF024).to_bytes(4, "little")  # as SoX and eSpeak write it
    assert_loud_at(io.BytesIO(data), [[1, 2], [4, 5]])


def test_a_video_without_sound_says_so(tmp_path):
    with pytest.raises(NoSoundError, match=r"mute\.mp4 has no sound track"):
        Sound(write_video(tmp_path / "mute.mp4"))


@pytest.mark.parametrize("name", ["a.wav", "a.mka"])
def test_a_cut_off_file_is_refused(tmp_path, name):
    data = write_sound(tmp_path / name, babble(20), "pcm_s16le").read_bytes()
    (tmp_path / name).write_bytes(data[: len(data) // 2])
    with pytest.raises(AiemError, match=f"{name} is cut off"):
        read(tmp_path / name)


@pytest.mark.parametrize("name", ["a.m4a", "a.mka", "a.mp3"])
def test_a_file_with_a_missing_part_is_refused(tmp_path, name):
    noise = np.random.default_rng(0).normal(0, 0.1, 20 * RATE)
    path = write_sound(tmp_path / name, noise, "libmp3lame" if name == "a.mp3" else "aac")
    data = np.frombuffer(path.read_bytes(), np.uint8).copy()
    data[len(data) // 3 : len(data) * 2 // 3] = 0
    path.write_bytes(data.tobytes())
    with pytest.raises(AiemError, match=f"{name} is cut off"):
        read(path)


def test_a_broken_timestamp_is_refused_at_once(tmp_path):
    path = write_sound(tmp_path / "a.mka", {0: babble(1), 1e6: babble(1)}, "pcm_s16le")
    with pytest.raises(AiemError, match="longer than the limit of 100 hours"):
        read(path)
