"""`aiem transcribe` around a scripted recognizer, which says "Word." at each loud stretch."""

import json
import os
import threading
from pathlib import Path

import numpy as np
import pytest

from aiem_jax.cli import caption
from aiem_jax.cli.main import main
from aiem_jax.platform import runtime
from aiem_jax.render.destinations import SUFFIXES
from aiem_jax.speech.transcriber import Transcriber
from tests.sounds import babble, silence, write_sound
from tests.speech.test_transcriber import Scripted
from tests.videos import write_video


@pytest.fixture
def aiem(tmp_path, monkeypatch, capsys):
    """Runs the command beside talk.mkv, whose sound starts at 5 s. Gives (status, out, err)."""
    monkeypatch.setattr(Transcriber, "load", lambda *_: Transcriber(Scripted()))
    monkeypatch.setattr(runtime, "keep_freed_memory", lambda: None)
    monkeypatch.chdir(tmp_path)
    write_sound("talk.mkv", {5: babble(1)}, "flac", pictures=np.arange(0, 8, 0.5))
    return lambda *args: (main(["transcribe", *args]), *capsys.readouterr())


@pytest.mark.parametrize("format", caption.FORMATS)
def test_it_writes_each_format_of_caption(aiem, format):
    path = Path("talk" + SUFFIXES[format])
    assert aiem("talk.mkv", "-o", str(path))[0] == 0
    assert "Word." in path.read_text()


def test_a_folder_has_videos_and_sound_files_and_one_without_sound_says_so(aiem):
    os.mkdir("in")
    os.rename("talk.mkv", "in/talk.mkv")
    write_sound("in/memo.WAV", np.concatenate([silence(3), babble(1)]), format="wav")
    write_sound("in/quiet.flac", silence(3))
    write_video("in/mute.mp4")
    status, _, err = aiem("in", "--format", "srt", "-o", "out/")
    assert status == 1 and "mute.mp4 has no sound track" in err
    times = {path.name: path.read_text()[2:12] for path in Path("out").iterdir()}
    assert times == {"talk.srt": "00:00:05,0", "memo.srt": "00:00:03,0", "quiet.srt": ""}


def test_a_users_own_subtitles_are_kept(aiem):
    Path("talk.srt").write_text("mine")
    assert aiem("talk.mkv", "-o", "talk.srt")[0] == 1
    assert Path("talk.srt").read_text() == "mine"


def test_a_stream_that_stalls_keeps_its_words(aiem):
    data = write_sound(Path("a.wav"), np.concatenate([silence(9), babble(1), silence(1)]))
    os.mkfifo("live")
    finished = threading.Event()

    def send():
        with open("live", "wb", buffering=0) as pipe:
            pipe.write(data.read_bytes()[:-2000])
            finished.wait()

    threading.Thread(target=send, daemon=True).start()
    status, out, err = aiem("live", "--timeout", "2")
    finished.set()
    [line] = map(json.loads, out.splitlines())
    assert status == 1 and "live stalled" in err
    assert line["start"] == pytest.approx(9, abs=0.1) and line["wall_clock"]


def test_a_page_needs_a_file_with_pictures(aiem):
    write_sound("memo.wav", babble(1))
    assert "memo.wav has no video" in aiem("memo.wav", "-o", "a.html")[2]
    assert "choose another format" in aiem("-", "-o", "a.html")[2]
    assert not Path("a.html").exists()
