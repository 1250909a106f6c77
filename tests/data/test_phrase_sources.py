import json

import pytest

from aiem_jax.data.phrase_sources import held_out_sign, read_subtitles
from aiem_jax.errors import AiemError

SPEECH = [("-id", "first we fold the paper in half")]


@pytest.mark.parametrize(
    "text",
    [
        "start,end,text\n0,1,first we fold\n1,2,\n2,3,we fold the paper\n3,4,in half\n",
        "Subtitles\r\n\r\nText;End;Start\r\nfirst we fold the paper in half;1,5;0\r\n",
        "0.5,1.5,first we fold the paper in half",
    ],
)
def test_csv_subtitles(tmp_path, text):
    (tmp_path / "-id.CSV").write_text(text)
    (tmp_path / "._id.csv").write_bytes(b"\xff")
    assert list(read_subtitles(tmp_path)) == SPEECH


def test_json_subtitles_with_a_gap(tmp_path):
    lines = ["first we fold", float("nan"), "fold the paper in half"]
    (path := tmp_path / "caption.json").write_text(
        json.dumps({"-id": {"start": [0, 1, 2], "end": [1, 2, 3], "text": lines}})
    )
    assert list(read_subtitles(path)) == SPEECH


@pytest.mark.parametrize("text", ['{"a": {"sentences": []}}', "[]", "{", "[" * 100_000])
def test_other_json_is_refused(tmp_path, text):
    (path := tmp_path / "x.json").write_text(text)
    with pytest.raises(AiemError, match=r"x\.json"):
        list(read_subtitles(path))


@pytest.mark.parametrize(
    ("name", "held_out"),
    [
        *[(name, True) for name in ("val_1.json", "myVal2.csv", "TEST.json", "dev_id.txt")],
        *[(name, True) for name in ("val/captions.csv", "ViTT-annotations.json")],
        *[(name, False) for name in ("train.json", "festival.csv", "test/latest.json")],
    ],
)
def test_held_out_files_are_told_by_name(tmp_path, name, held_out):
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    path.write_text("{}")
    assert bool(held_out_sign(path)) == held_out
