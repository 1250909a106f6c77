import base64
import io
import math

import numpy as np
import pytest
from PIL import Image

from aiem_jax.decode.server_writer import ServerWriter
from aiem_jax.errors import AiemError
from tests.phrases.fakes import chat_server

FRAMES = np.stack([np.full((24, 40, 3), colour, np.uint8) for colour in ([200, 0, 0], [0, 0, 200])])


def body(*tokens, reason="stop"):
    scored = {"content": [{"token": token, "logprob": -0.5} for token in tokens]}
    message = {"content": "".join(tokens)}
    return {"choices": [{"message": message, "logprobs": scored, "finish_reason": reason}]}


def test_frames_and_the_question_reach_the_only_model(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "private")
    with chat_server(lambda _: "A cat sits.", models=["seer"]) as (url, requests):
        [sentence] = ServerWriter(url).write(FRAMES, "What happens?", start="A")
    assert sentence.text == "A cat sits" and math.isnan(sentence.log_prob)
    [(headers, request)] = requests
    assert (request["model"], request["temperature"]) == ("seer", 0)
    assert "private" not in str(headers)
    *pictures, question = request["messages"][0]["content"]
    assert question["text"] == 'What happens? Begin with "A".'
    sent = [base64.b64decode(picture["image_url"]["url"].split(",")[1]) for picture in pictures]
    np.testing.assert_allclose([np.array(Image.open(io.BytesIO(x))) for x in sent], FRAMES, atol=3)


@pytest.mark.parametrize(
    ("reply", "sentence"),
    [
        (body("\n", "It", " rains", ".", " Hard", reason="length"), ("It rains", -2.0, 4, True)),
        (body("It", " is", " 3", ".", "5", " m"), ("It is 3.5 m", -3.0, 6, True)),
        (body("It", " is", " a", reason="length"), ("It is a", -1.5, 3, False)),
        (
            body("<think>", "It rains.", "</think>", "It", " rains", "."),
            ("It rains", -1.5, 3, True),
        ),
    ],
)
def test_only_the_first_sentence_counts(reply, sentence):
    with chat_server(lambda _: reply) as (url, _):
        [written] = ServerWriter(url, "m").write(FRAMES, "?")
    assert written[:4] == sentence
    assert written.word_log_probs == tuple(-1.5 if "." in w else -0.5 for w in written.text.split())


def test_only_a_yes_confirms():
    replies = iter(["**Yes**, it is.", "No.", "I cannot say yes"])
    with chat_server(lambda _: next(replies)) as (url, _):
        odds = ServerWriter(url, "m").look(FRAMES, []).odds(["Is it?"] * 3)
    assert np.sign(odds).tolist() == [1, -1, -1]


def test_candidates_are_the_greedy_one_and_different_samples():
    with chat_server(lambda request: "aab"[request.get("seed", 0)]) as (url, requests):
        sentences = ServerWriter(url, "m").write(FRAMES, "?", candidates=3)
    assert [sentence.text for sentence in sentences] == ["a", "b"]
    assert [request["temperature"] > 0 for _, request in requests] == [False, True, True]


def test_a_server_that_refuses_log_probabilities_is_asked_for_them_once():
    with chat_server(lambda request: 422 if "logprobs" in request else "Yes") as (url, requests):
        writer = ServerWriter(url, "m")
        assert [writer.write(FRAMES, "?")[0].text for _ in range(2)] == ["Yes", "Yes"]
    assert len(requests) == 3


@pytest.mark.parametrize(
    ("reply", "message", "asked"),
    [
        (401, "--api-key-env", 1),
        (307, "307", 1),
        (400, "400, .*choices", 2),  # with the server's own words
        (404, "ends in /v1", 1),
        ({"hello": 1}, "/v1", 1),
        (body(reason="length"), "reasoning model", 2),
        (body(" "), "empty answer", 1),
    ],
)
def test_a_wrong_set_up_is_named(reply, message, asked):
    with chat_server(lambda _: reply) as (url, requests), pytest.raises(AiemError, match=message):
        ServerWriter(url, "m").write(FRAMES, "?")
    assert len(requests) == asked


def test_the_model_and_the_address_are_never_guessed():
    with chat_server(None, ["a", "b"]) as (url, _), pytest.raises(AiemError, match="lists a, b"):
        ServerWriter(url)
    for url, cause in ("", "start with http"), ("http://", "no host"), ("http://[::", "no address"):
        with pytest.raises(AiemError, match=cause):
            ServerWriter(url, "m")
