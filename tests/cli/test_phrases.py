import json
from pathlib import Path

import pytest

from aiem_jax.cli.main import main
from aiem_jax.errors import AiemError
from aiem_jax.phrases.table import PhraseTable
from tests.phrases.fakes import HashEmbedder, chat_server


@pytest.fixture(autouse=True)
def sources(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name, videos in {
        "train.json": {"a": "Chop the onions.", "b": "He chops an onion", "abcdefghijk": "fry ham"},
        "val.json": {"v_abcdefghijk": "A cook fries ham."},
    }.items():
        content = {id: {"timestamps": [[0, 1]], "sentences": [text]} for id, text in videos.items()}
        Path(name).write_text(json.dumps(content))
    Path("c.csv").write_text("start,end,text\n0,1,paper is fun so fold the paper and more paper\n")
    Path("list.txt").write_text("a sunset\n")


def aiem(command):
    return main(["phrases", *command.split()])


def test_all_sources_without_validation_text(capsys):
    assert aiem("--captions train.json --subtitles c.csv --list list.txt --exclude val.json") == 0
    output = capsys.readouterr()
    assert output.out.splitlines() == ["a sunset", "chopping onion", "folding paper"]
    assert "Left out 1 validation videos" in output.err


def test_whole_captions(capsys):
    assert aiem("--captions train.json --exclude val.json --writer none") == 0
    assert set(capsys.readouterr().out.splitlines()) == {"Chop the onions.", "He chops an onion"}


def test_a_table_knows_every_video_that_went_in(monkeypatch):
    monkeypatch.setattr("aiem_jax.backbones.towers.TextEncoder.load", lambda _: HashEmbedder())
    assert aiem("--captions train.json --most 1 --out table") == 0
    table = PhraseTable.load("table")
    assert table.texts == ["chopping onion"]
    with pytest.raises(AiemError, match="validation"):
        table.require_without(["v_abcdefghijk"])


def test_a_server_gets_each_prompt_and_the_named_key(capsys, monkeypatch):
    monkeypatch.setenv("MY_KEY", "named")
    with chat_server(lambda _: "Rowing") as (url, requests):
        server = f"--server {url} --server-model m --api-key-env MY_KEY --no-examples"
        assert aiem(f"--captions val.json --allow-validation --subtitles c.csv {server}") == 0
    assert capsys.readouterr().out == "rowing\n"
    assert {headers["Authorization"] for headers, _ in requests} == {"Bearer named"}
    (caption,), (subtitles,) = (body["messages"] for _, body in requests)
    assert caption["content"].endswith("Input: A cook fries ham. Answer:")
    assert subtitles["content"].startswith("The input is video subtitle text.")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "give --captions"),
        ("--captions train.json val.json", "val.json seems to hold validation text"),
        ("--captions train.json --exclude train.json", "no phrases"),
        ("--captions train.json --out .", "not just a phrase table"),
        ("--captions train.json --writer server", "needs both"),
        ("--captions train.json --server-model m", "unused"),
        ("--subtitles c.csv --writer none", "need a writer"),
        ("--list absent.txt", "absent.txt is missing"),
    ],
)
def test_refusals(capsys, command, message):
    assert aiem(command) == 1
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_real_embeddings_put_like_phrases_together():
    Path("list.txt").write_text("slicing onion\nriding horse\nchopping shallot\n")
    assert aiem("--list list.txt --out table") == 0
    onion, horse, shallot = PhraseTable.load("table").embeddings
    assert onion @ shallot > onion @ horse + 0.2
