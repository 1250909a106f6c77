"""What `aiem caption` keeps: corrections, live logs, and other videos' sentences to itself."""

import csv
import io
import itertools
import json
import math
import os
import resource
import signal
import sys
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest

from aiem_jax.captioner import Captioner
from aiem_jax.cli import caption
from aiem_jax.data.annotations import read_annotations
from aiem_jax.events import Event
from aiem_jax.render import growing
from aiem_jax.render.destinations import SUFFIXES
from tests import fake_bucket
from tests.cli.test_caption import aiem  # noqa: F401
from tests.fake_captioner import FakeCaptioner
from tests.media.test_cameras import clip, name_each_second, serving, short_pauses  # noqa: F401
from tests.videos import streamed

NOON = datetime(2026, 5, 1, 12, tzinfo=UTC)
APPENDED = ("text", "jsonl", "csv")


@pytest.fixture
def run(aiem, monkeypatch):  # noqa: F811
    """Captions with a model that says each string, 20 s apart, and calls each function."""

    def run(script, *args):
        def events(_, video):
            list(video.frames([0, 1], 40))
            when = NOON if video.live else None
            for number, step in enumerate(script):
                if callable(step):
                    step()
                else:
                    yield Event(20 * number, 20 * number + 9, step, wall_clock=when)

        monkeypatch.setattr(FakeCaptioner, "events", events)
        reading, writing = os.pipe()
        with open(reading, "rb") as reader:
            with open(writing, "wb") as writer:
                writer.write(streamed(20))
            monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(reader))
            return aiem(*args)

    return run


def said(path):
    return [e.sentence for video in read_annotations(path, "val")[0].values() for e in video.events]


def correct(path, by_rename):
    text = Path(path).read_text().replace("frist", "first")
    Path("saved" if by_rename else path).write_text(text)
    if by_rename:
        os.replace("saved", path)


@pytest.mark.parametrize("by_rename", [False, True])
@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("format", ["csv", "srt", "vtt", "jsonl", "text"])
def test_a_correction_that_is_saved_meanwhile_survives(run, format, last, by_rename):
    out, beside = (name + SUFFIXES[format] for name in ("draft", "draft-2"))
    script = ["frist", lambda: correct(out, by_rename)]
    script.insert(1 if last else 2, "second")
    assert run(script, "a.mp4", "-o", out, "--overwrite")[0] == 0
    assert said(out)[0] == "first"
    assert said(beside if os.path.exists(beside) else out)[1:] == ["second"]
    assert run(["again"], "a.mp4", "-o", out)[0] == 1


@pytest.mark.parametrize("format", caption.FORMATS)
def test_a_live_log_lasts(run, format):
    out, beside = (name + SUFFIXES[format] for name in ("door", "door-2"))
    assert run(["one"], "-", "-o", out)[0] == 0
    first = Path(out).read_bytes()
    assert run(["two"], "-", "-o", out)[0] == 0
    if format in APPENDED:
        assert run([], "-", "-o", out)[0] == 0
        assert Path(out).read_bytes().startswith(first) and said(out) == ["one", "two"]
        assert not os.path.exists(beside)
    else:
        assert Path(out).read_bytes() == first and said(beside) == ["two"]
    assert "live log" in run(["a file's"], "a.mp4", "-o", out)[2]
    assert run(["anew"], "-", "-o", out, "--overwrite")[0] == 0 and said(out) == ["anew"]


@pytest.mark.parametrize("format", APPENDED)
def test_a_live_log_may_be_corrected_and_rotated(run, format):
    out, old = (name + SUFFIXES[format] for name in ("door", "old"))
    script = ["frist", lambda: correct(out, True), "second", lambda: os.rename(out, old), "third"]
    assert run(script, "-", "-o", out)[0] == 0
    assert (said(old), said(out)) == (["first", "second"], ["third"])


def test_a_live_log_is_not_added_to_a_users_labels(run):
    Path("door.csv").write_text(labels := "video,start,end,sentence\nstdin,0,1,mine\n")
    for sentence in "one", "two":
        assert "the log goes to door-2.csv" in run([sentence], "-", "-o", "door.csv")[2]
    assert Path("door.csv").read_text() == labels and said("door-2.csv") == ["one", "two"]


def test_live_events_have_their_wall_clock_time(run):
    def printed(format):
        return run(["one"], "-", "--format", format)[1]

    times = [
        json.loads(printed("jsonl"))["wall_clock"],
        json.loads(printed("json"))["results"]["stdin"][0]["wall_clock"],
        next(csv.DictReader(io.StringIO(printed("csv"))))["wall_clock"],
        printed("text").split()[0],
    ]
    assert set(map(datetime.fromisoformat, times)) == {NOON}


@pytest.mark.parametrize("format", caption.FORMATS)
def test_retrieved_phrases_are_shown_only_when_asked_for(aiem, format):  # noqa: F811
    words = "a.mp4", "--format", format, "--phrases", "a private sentence"
    assert "private" not in "".join(aiem(*words)[1:])
    shown = "private" in aiem(*words, "--show-phrases")[1]
    assert shown == (format in ("json", "jsonl", "html"))


def test_a_full_disk_names_the_log_and_leaves_no_half_line(run):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)

    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 24, limits[1]))

    try:
        status, _, err = run(["one", fill, "x" * (1 << 24)], "-", "-o", "door.jsonl")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert status == 1 and "door.jsonl" in err.splitlines()[-1]
    assert said("door.jsonl") == ["one"]


@pytest.mark.parametrize("out", ["door.json", "out/", "door.srt", "door.jsonl"])
def test_a_live_log_is_whole_after_each_event_in_case_the_power_fails(run, monkeypatch, out):
    monkeypatch.setattr(growing, "_QUICK_SECONDS", math.inf)
    seen = []
    script = ["one", lambda: seen.append(said(out)), "two", lambda: seen.append(said(out))]
    assert run(script, "-", "-o", out)[0] == 0
    assert seen == [["one"], ["one", "two"]] and said(out) == seen[-1]


def test_a_live_log_in_a_bucket_is_stored_as_it_grows(run, monkeypatch):
    monkeypatch.setattr(growing, "_QUICK_SECONDS", math.inf)
    seen, out = [], f"gs://{fake_bucket.NAME}/door"
    with fake_bucket.in_this_process(monkeypatch):
        script = ["one", lambda: seen.extend(said(f"{out}.jsonl")), "two"]
        assert [run(own, "-", "-o", f"{out}.jsonl")[0] for own in (script, ["three"])] == [0, 0]
        assert seen == ["one"] and said(f"{out}.jsonl") == ["one", "two"]
        assert said(f"{out}-2.jsonl") == ["three"]


def test_a_camera_that_is_cut_ten_times_is_logged_until_ctrl_c(aiem, monkeypatch):  # noqa: F811
    def events(video):
        for event in name_each_second(video):
            yield event
            if event.sentence == "210":
                signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(
        FakeCaptioner, "load", lambda *_, **__: Captioner(SimpleNamespace(events=events))
    )
    endings = itertools.cycle(["close", "reset"])
    with serving([(clip(20 * number), next(endings)) for number in range(11)], "tcp") as url:
        status, _, err = aiem(f"{url}#id=door", "-o", "door.jsonl")
    assert status == 130 and err.count("is back after a gap") == 10
    rows = list(map(json.loads, Path("door.jsonl").read_text().splitlines()))
    assert [int(row["sentence"]) for row in rows] == list(range(0, 220, 10))
    assert all(row["video"] == "door" and row["wall_clock"] for row in rows)
    assert all(a["end"] <= b["start"] for a, b in itertools.pairwise(rows))


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="only Linux has /dev/full")
def test_a_full_device_is_named(run):
    assert "/dev/full" in run(["one"], "a.mp4", "-o", "/dev/full", "--format", "srt")[2]


@pytest.mark.parametrize("out", ["door.html", "door.chapters.txt"])
def test_a_live_page_and_live_chapters_hold_each_event_at_once(run, out):
    seen = []
    script = ["one kettle", lambda: seen.append(Path(out).read_text())]
    assert run(script, "-", "-o", out)[0] == 0
    assert "one kettle" in seen[0].lower() and "one kettle" in Path(out).read_text().lower()
    assert [path.name for path in Path().glob("door*")] == [out]
