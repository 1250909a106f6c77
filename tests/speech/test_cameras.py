"""Transcribing follows a camera across drops. The server is the test's own, on loopback."""

import itertools
from contextlib import closing

import numpy as np

from aiem_jax.speech.transcriber import Transcriber
from tests.media.test_cameras import OK, serving, short_pauses  # noqa: F401
from tests.sounds import babble, silence, write_sound
from tests.speech.test_transcriber import Scripted


def reply(folder, number):
    sound = np.concatenate([babble(1) * (1 - number / 50), silence(2)])
    path = write_sound(folder / f"{number}.ts", sound, "mp2", format="mpegts")
    return OK + b"\r\n" + path.read_bytes()


def cues(url, most):
    with closing(Transcriber(Scripted()).stream(url, timeout=5)) as found:
        return list(itertools.islice(found, most))


def test_a_camera_that_is_cut_ten_times(tmp_path, caplog):
    endings = itertools.cycle(["close", "reset"])
    with serving([(reply(tmp_path, number), next(endings)) for number in range(11)]) as url:
        found = cues(url, 11)
    assert len(found) == 11 and caplog.text.count("is back after a gap") == 10
    assert all(b.start - a.start > 2.5 and b.wall_clock for a, b in itertools.pairwise(found))


def test_a_recording_is_transcribed_once(tmp_path):
    with serving([(reply(tmp_path, 0), "close")] * 5) as url:
        assert len(cues(url, 9)) == 1
