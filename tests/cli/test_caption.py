"""`aiem caption` around a stand-in model: where output goes, and what survives a bad run."""

import csv
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import aiem_jax
from aiem_jax.cli import caption
from aiem_jax.cli.main import main
from aiem_jax.data.annotations import read_annotations
from aiem_jax.events import Event
from aiem_jax.render.destinations import SUFFIXES, sources_of
from tests.fake_captioner import FakeCaptioner
from tests.videos import streamed, write_frames, write_video

ROOT = Path(__file__).parents[2]


@pytest.fixture
def aiem(tmp_path, monkeypatch, capsys):
    """Runs the command beside a.mp4, which lasts 3.5 s. Gives (status, stdout, stderr)."""
    monkeypatch.setitem(vars(aiem_jax), "Captioner", FakeCaptioner)
    monkeypatch.chdir(tmp_path)
    write_video("a.mp4", 35)
    return lambda *args, model="fake": (main(["caption", model, *args]), *capsys.readouterr())


def sentences(path):
    results = json.loads(Path(path).read_text())["results"]
    return {video: [event["sentence"] for event in events] for video, events in results.items()}


def test_a_pipe_gets_json_lines_and_a_terminal_gets_text(aiem, monkeypatch):
    status, out, _ = aiem("a.mp4", "--phrases", "mine", "--show-phrases")
    lines = list(map(json.loads, out.splitlines()))
    assert status == 0 and [line["end"] for line in lines] == [1, 2, 3]
    assert lines[0]["phrases"] == ["mine"]
    assert '"phrases": []' in aiem("a.mp4", "--no-retrieval")[1]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert aiem("a.mp4")[1].startswith(" 0:00.5 -  0:01.0  frame 10\n")


@pytest.mark.parametrize("format", caption.FORMATS)
def test_the_extension_names_the_format(aiem, format):
    path = Path("new/OUT" + SUFFIXES[format].upper())
    assert aiem("a.mp4", "-o", str(path))[:2] == (0, "")
    printed = aiem("a.mp4", "--format", format)[1]
    assert "frame 30" in printed
    assert path.read_text()[:2000] == printed[:2000]
    assert os.listdir("new") == [path.name]


def test_a_batch_goes_on_past_bad_files(aiem):
    Path("empty.mp4").touch()
    Path("cut.mp4").write_bytes(Path("a.mp4").read_bytes()[:1500])
    write_video("quiet.mkv", 3)
    status, _, err = aiem("empty.mp4", "a.mp4", "cut.mp4", "gone.mp4", "quiet.mkv", "-o", "o.json")
    assert status == 1 and "3 of 5 videos failed" in err
    assert all(name in err for name in ("empty.mp4 is empty", "cut.mp4 is", "cut off", "gone.mp4"))
    assert sentences("o.json") == {"a": ["frame 30", "frame 10", "frame 20"], "quiet": []}


def test_two_inputs_with_one_stem(aiem):
    write_video("a.mkv", 15)
    assert "a.mkv becomes a-2" in aiem("a.mp4", "a.mkv", "-o", "o.json")[2]
    assert {video: len(said) for video, said in sentences("o.json").items()} == {"a": 3, "a-2": 1}
    assert aiem("a.mp4", "a.mkv", "--format", "srt", "-o", "subs")[0] == 0
    assert [Path("subs", name).read_text().count("-->") for name in ("a.srt", "a-2.srt")] == [3, 1]
    sources = sources_of(["x/a.mp4", "A.mov", "a-2.mp4", "-"])
    assert [source.id for source in sources] == ["a", "A-3", "a-2", "stdin"]


@pytest.mark.parametrize("format", caption.FORMATS)
def test_a_run_that_captions_nothing_keeps_the_old_output(aiem, format):
    Path("old").write_text("precious")
    Path("empty.mp4").touch()
    write_video("gap.webm", 2, times=[0, 7200])  # opens, and fails on being read
    for video, model in (("empty.mp4", "fake"), ("gap.webm", "fake"), ("a.mp4", "wrong/path")):
        status, _, err = aiem(video, "--format", format, "-o", "old", "--overwrite", model=model)
        assert status == 1 and "--overwrite" not in err
        assert Path("old").read_text() == "precious"


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["-o", "a.mp4", "--format", "json"], "also an input"),
        (["-o", "link.json"], "also an input"),
        (["-o", "p.txt", "--phrases", "p.txt"], "also an input"),
        (["-o", "p.txt"], "add --overwrite"),
        (["--format", "json", "-o", "first.mp4", "--overwrite"], "another kind of file"),
        (["-o", "a.mp4/out.json"], "cannot be written"),
        (["-o", "x" * 300 + ".json"], "too long"),
        (["-o", "out.doc"], "add --format"),
        (["b.mp4", "--format", "vtt"], "give a folder"),
        (["b.mp4", "-o", "out.vtt"], "give a folder"),
        (["-", "-"], "only once"),
        (["a.NPY"], "a.NPY is a feature file"),
        (["--timeout", "0"], "more than 0"),
        (["--references", "p.txt"], "--format html"),
        (["--references", "gone.json", "-o", "o.html"], "gone.json"),
    ],
)
def test_mistakes_are_refused_before_the_model_is_loaded(aiem, args, cause):
    os.symlink("a.mp4", "link.json")
    Path("p.txt").write_text("running")
    shutil.copy("a.mp4", "first.mp4")
    before = {name: Path(name).read_bytes() for name in os.listdir()}
    status, out, err = aiem("a.mp4", *args, model="never loaded")
    assert (status, out) == (1, "") and cause in err
    assert {name: Path(name).read_bytes() for name in os.listdir()} == before


@pytest.mark.parametrize("format", caption.FORMATS)
def test_a_command_can_be_run_twice_but_spares_what_was_edited(aiem, format):
    out = Path("a" + SUFFIXES[format])
    assert aiem("a.mp4", "-o", str(out))[0] == aiem("a.mp4", "-o", str(out))[0] == 0
    out.write_text(edited := out.read_text().replace("frame", "FRAME"))
    assert aiem("a.mp4", "-o", str(out))[0] == 1 and out.read_text() == edited
    assert aiem("a.mp4", "-o", str(out), "--overwrite")[0] == 0 and out.read_text() != edited


@pytest.mark.parametrize("format", caption.FORMATS)
def test_a_folder_is_captioned_and_every_format_is_read_back(aiem, monkeypatch, format):
    sentence = '=1+1, "é" <i>&amp; {\\an8} C:\\New --> 00:01.000'
    monkeypatch.setattr(FakeCaptioner, "events", lambda *_: [Event(0, 2.5, sentence)])
    for folder in "train", "val":
        os.makedirs(f"videos/{folder}")
        shutil.copy("a.mp4", f"videos/{folder}/001.mp4")
    many = format in ("text", "json", "jsonl", "csv")
    out = "all" + SUFFIXES[format] if many else "out/"
    assert aiem("videos", "--format", format, "-o", out)[0] == 0
    (videos,) = read_annotations(out, "train")
    assert [id.removeprefix("videos/") for id in videos] == ["train/001", "val/001"]
    if format == "chapters":  # YouTube takes no angle brackets
        sentence = sentence.translate(str.maketrans("<>", "\uff1c\uff1e"))
    assert {video.events_within(2.5) for video in videos.values()} == {(Event(0, 2.5, sentence),)}


def test_a_table_names_files_so_that_they_are_found_again_and_holds_no_formula(aiem, monkeypatch):
    monkeypatch.setattr(FakeCaptioner, "events", lambda *_: [Event(0, 1, "@x"), Event(1, 2, "")])
    names = ["-a.mp4", "x/007.mp4", "y/007.mp4"]
    for name in names:
        Path("v", name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy("a.mp4", f"v/{name}")
    out = aiem(*(f"v/{name}" for name in names), "--format", "csv")[1]
    rows = list(csv.DictReader(io.StringIO(out.removeprefix("\ufeff"))))[::2]
    assert [row["video"] for row in rows] == ["'-a.mp4", *names[1:]]
    assert rows[0] == {"video": "'-a.mp4", "start": "0", "end": "1", "sentence": "'@x"}
    Path("t.csv").write_text(out)
    assert read_annotations("t.csv", "train")[0]["-a"].events == (
        Event(0, 1, "@x"),
        Event(1, 2, ""),
    )


def test_links_and_pipes_are_written_through_and_not_replaced(aiem):
    os.symlink("real.json", "link.json")
    os.mkfifo("pipe.json")
    with open(os.open("pipe.json", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        assert aiem("a.mp4", "-o", "link.json")[0] == aiem("a.mp4", "-o", "pipe.json")[0] == 0
        assert reader.read() == Path("real.json").read_text()
    assert Path("link.json").is_symlink() and Path("pipe.json").is_fifo()


def test_references_are_matched_with_or_without_the_prefix(aiem):
    annotation = {"duration": 3.5, "timestamps": [[0, 1]], "sentences": ["the truth"]}
    Path("val.json").write_text(json.dumps({"v_a": annotation}))
    write_video("b.mp4", 3)
    _, _, err = aiem("a.mp4", "b.mp4", "--references", "val.json", "--format", "html", "-o", "p")
    assert "the truth" in Path("p/a.html").read_text()
    assert "val.json has no video named b" in err and Path("p/b.html").exists()


@pytest.mark.parametrize("format", caption.FORMATS)
def test_a_stall_keeps_what_was_captioned(aiem, monkeypatch, format):
    reading, writing = os.pipe()
    with open(reading, "rb") as reader, open(writing, "wb", buffering=0) as writer:
        writer.write(streamed(39))
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(reader))
        status, _, err = aiem("-", "--timeout", "0.3", "--format", format, "-o", "live")
    assert status == 1 and "standard input stalled" in err
    aiem("a.mp4", "--format", format, "-o", "whole")
    (streamed_videos,), (videos,) = (read_annotations(f, "val") for f in ("live", "whole"))
    assert [set(v.events) for v in streamed_videos.values()] == [
        set(v.events) for v in videos.values()
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_events_are_flushed_live_and_a_signal_finishes_the_file(tmp_path, stop, status):
    out = tmp_path / "live.vtt"
    command = [sys.executable, "-m", "tests.fake_captioner", "caption", "fake", "-", "-o", out]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        run.stdin.write(streamed(39))
        run.stdin.flush()
        while not (out.exists() and "frame 30" in out.read_text()):
            assert run.poll() is None
            time.sleep(0.05)
        assert out.read_text().splitlines()[3::3] == ["frame 10", "frame 20", "frame 30"]
        run.send_signal(stop)
        assert run.wait(20) == status
        assert b"Traceback" not in run.stderr.read()
    assert out.read_text().splitlines()[3::3] == ["frame 30", "frame 10", "frame 20"]


def test_folders_of_frames_are_videos_once_they_have_a_rate(aiem):
    write_frames(Path("frames/kitchen"), "{}.jpg", range(7))
    assert "--fps" in aiem("frames")[2]
    for folder in ("frames", "frames/kitchen"):
        assert aiem(folder, "--fps", "2", "-o", "out.json")[0] == 0
        assert {video: len(own) for video, own in sentences("out.json").items()} == {"kitchen": 3}
    assert aiem("frames", "--fps", "2", "-o", "page.html")[0] == 0
