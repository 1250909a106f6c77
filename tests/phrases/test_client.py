"""Both users of servers, against stand-ins that reply as reasoning models and proxies do."""

import base64
import json
import logging

import numpy as np
import pytest

from aiem_jax.decode.server_writer import ServerWriter
from aiem_jax.errors import AiemError
from aiem_jax.phrases.prompts import CAPTION
from aiem_jax.phrases.server import PhraseServer
from tests.phrases.fakes import chat_server

THOUGHT = "Okay. " + "wait " * 200


def phrases(url, key=None):
    writer = PhraseServer(url, "m", key, concurrency=1, retries=0)
    assert "SECRET" not in repr(writer)
    return [phrase for [phrase] in writer.write(["a", "b"], CAPTION)]


def sentences(url, key=None):
    writer = ServerWriter(url, "m", key, retries=0)
    return [writer.write(np.zeros((1, 8, 8, 3), np.uint8), "?")[0].text for _ in range(2)]


@pytest.fixture(params=[phrases, sentences])
def ask_twice(request, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return request.param


def reply(content, reason="stop", **fields):
    return {"choices": [{"message": {"content": content, **fields}, "finish_reason": reason}]}


@pytest.mark.parametrize(
    "form",
    [
        "<think>\n{}</think>\n\nrowing",
        "{}</think>rowing",
        "[THINK]{}[/THINK]rowing",
        "<Thinking>{}</Thinking> <answer>rowing</answer>",
        "<|channel|>analysis<|message|>{}<|end|><|channel|>final<|message|>rowing",
    ],
)
def test_thoughts_get_room_and_are_never_the_answer(ask_twice, form):
    def think(request):
        words, limit = form.format(THOUGHT).split(" "), request["max_tokens"]
        return reply(" ".join(words[:limit]), "length" if len(words) > limit else "stop")

    with chat_server(think, whole_request=True) as (url, requests):
        assert ask_twice(url) == ["rowing", "rowing"]
    assert len(requests) == 3


@pytest.mark.parametrize(
    "endless",
    [reply(f"<think>{THOUGHT}", "length"), reply(THOUGHT * 20, "length"), reply(None, "length")],
)
def test_thoughts_that_never_end_are_an_error(ask_twice, endless):
    with chat_server(lambda _: endless) as (url, _), pytest.raises(AiemError, match="thinking"):
        ask_twice(url)


@pytest.mark.parametrize(
    "short",
    [
        reply("", "length"),
        reply(None, "length", reasoning_content="Okay"),
        (400, {"error": {"message": "Could not finish the message because max_tokens or ..."}}),
    ],
)
def test_a_reasoning_model_of_openai(ask_twice, short):
    def answer(request):
        if "max_tokens" in request:
            words = "'max_tokens' is not supported. Use 'max_completion_tokens' instead."
            return 400, {"error": {"message": words, "param": "max_tokens"}}
        if "temperature" in request:
            return 400, {"error": {"message": "'temperature' does not support 0"}}
        if "logprobs" in request:
            return 403, {"error": {"message": "You are not allowed to request logprobs"}}
        usage = {"completion_tokens_details": {"reasoning_tokens": 500}}
        enough = request["max_completion_tokens"] > 500
        return reply("rowing") | {"usage": usage} if enough else short

    with chat_server(answer, whole_request=True) as (url, requests):
        assert ask_twice(url) == ["rowing", "rowing"]
    before, last = (request.keys() for _, request in requests[-2:])
    assert before == last == {"model", "messages", "max_completion_tokens"}


def test_a_short_context_does_not_stop_a_reasoning_model(ask_twice):
    def answer(request):
        limit = request.get("max_tokens") or request.get("max_completion_tokens")
        if limit and limit > 2048:
            return 400, {"message": "'max_tokens' or 'max_completion_tokens' is too large"}
        return reply("<think>Okay", "length") if limit else reply("<think>Okay</think>rowing")

    with chat_server(answer, whole_request=True) as (url, _):
        assert ask_twice(url) == ["rowing", "rowing"]


def with_secrets(url):
    return url.replace("//", "//bob:SECRET%2F1@").replace("/v1", "/SECRET2/v1?key=SECRET3")


def test_a_password_and_a_query_reach_the_server_and_no_log(ask_twice, caplog, tmp_path):
    with chat_server(lambda _: "rowing") as (url, requests), caplog.at_level(logging.INFO):
        assert ask_twice(with_secrets(url)) == ["rowing", "rowing"]
    headers = requests[0][0]
    assert headers["Path"] == "/SECRET2/v1/chat/completions?key=SECRET3"
    assert base64.b64decode(headers["Authorization"].removeprefix("Basic ")) == b"bob:SECRET/1"
    assert "HTTP Request" in caplog.text and "SECRET" not in caplog.text
    assert not any("SECRET" in path.read_text() for path in tmp_path.rglob("*.jsonl"))


def assert_fails_without_secrets(ask, url, key="SECRET4"):
    with pytest.raises(AiemError) as caught:
        ask(url, key)
    error = caught.value
    while error:
        assert isinstance(error, AiemError)  # the libraries' own errors hold the request
        assert "SECRET" not in str(error) and "Ym9i" not in str(error)  # "bob" in base 64
        error = error.__cause__ or error.__context__


@pytest.mark.parametrize("status", [200, 307, 400, 401, 403, 404, 500])
def test_no_secret_is_in_an_error_even_if_the_server_repeats_it(ask_twice, status):
    def echo(_):
        headers = requests[-1][0]
        words = [headers["Path"], headers["Authorization"], "SECRET/1", "SECRET4"]
        return status, {"error": json.dumps(words)}

    with chat_server(echo) as (url, requests):
        assert_fails_without_secrets(ask_twice, with_secrets(url))


@pytest.mark.parametrize(
    "url",
    [
        "bob:SECRET@127.0.0.1/v1",
        "htp://bob:SECRET@127.0.0.1",
        "http://bob:SECRET/x@127.0.0.1/v1",
        "http://127.0.0.1:1#SECRET@127.0.0.1/v1",
        "http://bob:SECRET@/v1",
        "http://bob:[SECRET]@127.0.0.1:port/v1",
        "http://bob:SECRET\n@127.0.0.1/v1",
    ],
)
def test_no_secret_is_in_the_error_for_a_mistyped_address(ask_twice, url):
    assert_fails_without_secrets(ask_twice, url)


def test_odd_characters_in_a_password_or_key_and_a_closed_server(ask_twice):
    with chat_server(lambda _: "rowing") as (url, _):
        assert ask_twice(url.replace("//", "//bob:[SECRET]@é@")) == ["rowing", "rowing"]
        assert_fails_without_secrets(sentences, url, "SECRET\nx")
    assert_fails_without_secrets(sentences, with_secrets(url))
