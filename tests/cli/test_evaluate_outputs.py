"""`aiem evaluate --predictions` checks its target before it loads a model."""

import os
from pathlib import Path

import pytest

import aiem_jax
from aiem_jax import annotated
from aiem_jax.cli.main import main
from aiem_jax.data.annotations import read_annotations
from aiem_jax.events import Event
from aiem_jax.metrics import scorer
from tests.fake_captioner import FakeCaptioner


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("link.json", "also an input"),
        ("model/model.json", "also an input"),
        ("videos/a.mp4", "cannot hold predictions"),
        ("p.srt", "cannot hold predictions"),
        ("val.json/p.json", "cannot be written"),
    ],
)
def test_nothing_of_the_users_is_replaced(tmp_path, monkeypatch, capsys, target, cause):
    monkeypatch.chdir(tmp_path)
    theirs = [Path(name) for name in ("val.json", "model/model.json", "videos/a.mp4")]
    for path in theirs:
        path.parent.mkdir(exist_ok=True)
        path.write_text("theirs")
    os.symlink("val.json", "link.json")
    command = "evaluate model --videos videos --references val.json --overwrite --predictions"
    assert main([*command.split(), target]) == 1
    assert cause in capsys.readouterr().err
    assert {path.read_text() for path in theirs} == {"theirs"}


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("p.csv", "video,"),
        ("p.jsonl", '{"video"'),
        ("p.txt", "a\n"),
        ("p.JSON", "{\n"),
        ("p", "{\n"),
    ],
)
def test_predictions_are_written_as_their_ending_says(tmp_path, monkeypatch, name, start):
    monkeypatch.chdir(tmp_path)
    said = {"a": [Event(0, 2.5, "one, two", phrases=("private",))], "b": [Event(1, 2, "three")]}
    monkeypatch.setitem(vars(aiem_jax), "Captioner", FakeCaptioner)
    monkeypatch.setattr(scorer, "has_java", lambda: False)
    monkeypatch.setattr(annotated, "caption_annotated", lambda *_: (said, [said], []))
    command = "evaluate fake --videos videos --references val.json --predictions"
    assert main([*command.split(), name]) == 0
    assert Path(name).read_text().startswith(start) and "private" not in Path(name).read_text()
    (read,) = read_annotations(name, "val")
    assert {id: list(video.events) for id, video in read.items()} == said
    assert main([*command.split(), name, "--show-phrases"]) == 0
    assert ("private" in Path(name).read_text()) == start.startswith("{")
