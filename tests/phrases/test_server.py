import logging
import os
import threading

import pytest

from aiem_jax.errors import AiemError
from aiem_jax.phrases.prompts import CAPTION, SUBTITLES, parse_answer
from aiem_jax.phrases.server import PhraseServer
from tests.phrases.fakes import chat_server


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


@pytest.mark.parametrize(
    ("answer", "phrases"),
    [
        ('Answer: **"Cutting the Onions."**\n', ["cutting onion"]),
        ("running, throwing ball", ["running", "throwing ball"]),
        ("cut onion", []),
        ("sing song", []),
        ("Something happens", []),
        ("adding 2 egg", []),
        ("<adding> <egg>", []),
        ("cooking is fun", []),
        ("cutting onion\nI hope that this helps!", []),
        ("cutting up one very large red onion today", []),
        ("", []),
    ],
)
def test_answer_format(answer, phrases):
    assert parse_answer(answer) == phrases


def test_the_examples_are_in_the_format():
    for _, answer in CAPTION.examples + SUBTITLES.examples:
        assert parse_answer(answer) == [answer]


def test_requests_overlap_and_answers_keep_their_order():
    together = threading.Barrier(3, timeout=20)

    def reply(text):
        together.wait()
        return f"cutting {text}"

    with chat_server(reply) as (url, requests):
        written = PhraseServer(url, "m", retries=0).write(["ham", "egg", "ham", "fig"], CAPTION)
    assert written == [["cutting ham"], ["cutting egg"], ["cutting ham"], ["cutting fig"]]
    assert len(requests) == 3


def test_retries_and_counts(caplog):
    cut_off = {"choices": [{"message": {"content": "cutting on"}, "finish_reason": "length"}]}
    replies = {"a": ["rowing", 429, 503], "b": ["Sure!"], "c": [400], "d": [cut_off] * 2}
    with chat_server(lambda text: replies[text].pop()) as (url, _), caplog.at_level(logging.INFO):
        assert PhraseServer(url, "m").write(list(replies), CAPTION) == [["rowing"], [], [], []]
    assert "1 answers accepted, 1 rejected as off-format (the first: 'Sure!')" in caplog.text
    assert "2 of 4 texts got no answer" in caplog.text


def test_resumes_after_a_failure_and_a_torn_line():
    with chat_server(lambda text: "rowing" if text == "a" else 500) as (url, _):
        writer = PhraseServer(url, "m", concurrency=1, retries=1)
        with pytest.raises(AiemError, match="goes on from there"):
            writer.write(["a", "b"], CAPTION)
    with writer.answers_file.open("a") as file:
        file.write('["tor')
    with chat_server(lambda _: "diving") as (url, requests):
        for _ in range(2):
            assert PhraseServer(url, "m").write(["a", "b"], CAPTION) == [["rowing"], ["diving"]]
        assert len(requests) == 1
        assert PhraseServer(url, "other model").write(["a"], CAPTION) == [["diving"]]
        assert PhraseServer(url, "m").write(["a"], SUBTITLES) == [["diving"]]


@pytest.mark.parametrize("text, reason", [("", "stop"), ("<think>Hm", "length"), ("cut", "length")])
def test_empty_and_cut_off_answers_fail_and_are_not_stored(text, reason):
    reply = {"choices": [{"message": {"content": text}, "finish_reason": reason}]}
    with chat_server(lambda _: reply) as (url, _), pytest.raises(AiemError, match="2 of 2 texts"):
        PhraseServer(url, "m").write(["a", "b"], CAPTION)
    assert not PhraseServer(url, "m").answers_file.read_text().strip()


@pytest.mark.parametrize(
    "stored", ["", " [cut off]", "Okay, so [cut off]", "<think></think>diving"]
)
def test_bad_answers_that_were_stored_earlier_are_asked_again(stored):
    with chat_server(lambda _: "rowing") as (url, requests):
        writer = PhraseServer(url, "m")
        writer.write(["a"], CAPTION)
        writer.answers_file.write_text(writer.answers_file.read_text().replace("rowing", stored))
        assert [writer.write(["a"], CAPTION) for _ in range(2)] == [[["rowing"]]] * 2
    assert len(requests) == 2


def test_no_openai_setting_reaches_the_server(monkeypatch):
    for name in "API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID":
        monkeypatch.setenv(f"OPENAI_{name}", "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Token: private")
    with chat_server(lambda _: "rowing") as (url, requests):
        PhraseServer(url, "m").write(["a"], CAPTION)
    assert "private" not in str(requests[0][0])
    assert os.environ["OPENAI_API_KEY"] == "private"


@pytest.mark.parametrize(
    ("reply", "message", "asked"),
    [(401, "--api-key-env", 1), (307, "307", 1), (400, "400", 20), ({"hello": 1}, "/v1", 1)],
)
def test_a_wrong_set_up_stops_early(reply, message, asked):
    with chat_server(lambda _: reply) as (url, requests), pytest.raises(AiemError, match=message):
        PhraseServer(url, "m", concurrency=1).write([str(n) for n in range(50)], CAPTION)
    assert len(requests) == asked
