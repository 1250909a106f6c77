"""Weak headings, groups, and rows which say that nothing happens."""

import json

import pytest

from aiem_jax.cli.main import main
from aiem_jax.data.annotations import read_annotations
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.render.formats import to_csv
from tests.annotations.rice import RICE, film, read, rows, saved


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("id", "123"),
        ("id", "012"),
        ("id", "312"),
        ("name", ["Ann", "Bo", "Ann"]),
        ("speaker", "aaa"),
    ],
)
def test_a_rows_number_or_speaker_is_not_the_video(tmp_path, heading, cells):
    text = f"{heading},start,end,text\n" + rows("?,{0},{1},{2}")
    for cell in cells:
        text = text.replace("?", cell, 1)
    assert read(saved(tmp_path / "pot.csv", text)) == {"pot": RICE}


def test_the_predictions_show_that_one_speaker_is_not_the_video(tmp_path, capsys):
    predictions = saved(tmp_path / "said.csv", "video,start,end,text\n" + rows("pot,{0},{1},{2}"))
    references = saved(tmp_path / "pot.csv", "name,start,end,text\n" + rows("Ann,{0},{1},{2}"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("aiem_jax.metrics.scorer.has_java", lambda: False)
        assert main(["score", str(predictions), str(references), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["f1"] == pytest.approx(100)


def test_a_weak_heading_still_names_videos(tmp_path):
    file = saved(tmp_path / "all.csv", "id,name,start,end,text\n1,a,0,9,x\n2,a,9,12,y\n3,b,0,9,z")
    assert list(read(file, video="name")) == ["a", "b"]
    assert list(read(saved(file, "name,start,end,text\na,0,9,x\nb,0,9,y"))) == ["a", "b"]


def test_a_doubtful_column_is_settled_by_the_user_or_the_videos(tmp_path):
    file = saved(tmp_path / "pot.csv", "name,start,end,text\nann,0,1,x\nbo,1,2,y")
    with pytest.raises(AiemError, match="'name' may or may not name the video"):
        read(file)
    assert list(read(file, video="none")) == list(read(file, film(tmp_path / "v/pot.mp4", 1)))
    assert list(read(file, video="none")) == ["pot"]
    assert list(read(file, film(tmp_path / "w/bo.mp4", 1))) == ["ann", "bo"]


def test_the_sentence_is_never_also_the_video(tmp_path):
    file = saved(tmp_path / "pot.csv", "Start,End,Name\n" + rows("{0},{1},{2}"))
    assert read(file, sentence="Name") == {"pot": RICE}
    with pytest.raises(AiemError, match="no 'sentence' column"):
        read(saved(file, "video,name,start,end,what\na,Ann,0,1,x"))


def groups(file, **columns):
    return {id: video.group for id, video in read_annotations(file, "val", columns)[0].items()}


def test_a_group_is_a_column_or_a_key(tmp_path):
    text = "video,start,end,sentence,Group\na,0,1,x,Ann\na,1,2,y,\nb,0,1,x,\nc,,,,7\n"
    file, expected = saved(tmp_path / "a.csv", text), {"a": "Ann", "b": None, "c": "7"}
    assert (
        groups(file) == groups(saved(file, text.replace("Group", "who")), group="who") == expected
    )
    with pytest.raises(AiemError, match="a is in the groups 'Ann' and 'Bo'"):
        groups(saved(file, text + "a,2,3,z,Bo"))
    assert groups(file, group="none") == dict.fromkeys("abc")
    keyed = {id: {"timestamps": [], "sentences": [], "group": g} for id, g in expected.items()}
    flat = [{"video": "c", "start": 0, "end": 1, "sentence": "x", "group": 7}]
    assert groups(saved(file, json.dumps(keyed))) == expected
    assert groups(saved(file, json.dumps(flat))) == {"c": "7"}


def test_a_row_with_only_a_video_says_that_nothing_happens(tmp_path):
    text = "video,start,end,sentence\na.mp4,,,\nb.mp4,,,\nb.mp4,0,1,x\n"
    assert read(saved(tmp_path / "t.csv", text)) == {"a": [], "b": [(0, 1, "x")]}
    for row in "c.mp4,,,forgot the times", "c.mp4,,4,", "Checked on Monday,,,":
        with pytest.raises(AiemError, match="line 5: the start is empty"):
            read(saved(tmp_path / "t.csv", text + row))


def test_a_draft_keeps_a_video_without_events(tmp_path):
    draft = to_csv([("a.mp4", []), ("b.mp4", [Event(0, 1, "x")])])
    assert read(saved(tmp_path / "draft.csv", draft)) == {"a": [], "b": [(0, 1, "x")]}
