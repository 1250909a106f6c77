"""The client of an OpenAI-compatible server, for phrases and for sentences about frames.

Each request has 120 s and five retries. A reasoning model gets 4,096 more tokens for its thoughts,
which are never taken for the answer. An option that the server refuses, such as the temperature, is
left out. The client follows no redirects, and ignores the `OPENAI_` variables.
"""

import base64
import logging
import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import parse_qsl, unquote, urlsplit

import openai

from aiem_jax.errors import AiemError
from aiem_jax.phrases.answers import Answer, read_answer
from aiem_jax.platform.urls import safe_host, safe_url

T = TypeVar("T")

THINKING_TOKENS = 4096  # a reasoning model's thoughts count toward the limit on its answer
# What a request can do without, in the order in which it is given up.
_OPTIONAL = ("logprobs", "max_tokens", "max_completion_tokens", "seed", "temperature")
_SHOWN_CHARACTERS = 300  # of a server's own words

log = logging.getLogger(__name__)


class Refused(AiemError):
    """The server would not take this request, though it may take another."""


class NoAnswer(AiemError):
    """The model wrote nothing, or did not finish."""


def key_in(variable: str | None) -> str | None:
    """The key in the environment variable that `--api-key-env` names."""
    key = os.environ.get(variable, "").strip() if variable else None
    if key == "":  # the value is not shown: it may be the key itself, given by mistake
        raise AiemError("--api-key-env should name an environment variable that is set")
    return key


def require_url(url: str) -> None:
    if not url.lower().startswith(("http://", "https://")):
        raise AiemError("--server should start with http:// or https://")
    with suppress(ValueError):
        if url.isprintable() and safe_host(url) and urlsplit(safe_url(url)).port != 0:
            return
    raise AiemError(
        "--server is no address, or names no host. In a password, write / ? # as %2F %3F %23"
    )


class Chat:
    """Asks a model at one address, from any thread. It follows no redirect.

    It learns from the server's replies which options it refuses, and whether the model thinks.
    """

    def __init__(self, url: str, key: str | None, retries: int, timeout: float) -> None:
        require_url(url)
        if key and not (key.isascii() and key.isprintable()):
            raise AiemError("the server's key holds a line break, or a character outside ASCII")
        self.name = safe_url(url)
        self._client, self._secrets = _connect(url, key, retries, timeout)
        self._refused = {"max_completion_tokens"}  # older servers ignore it, and write on and on
        self._thinks: bool | None = None

    def close(self) -> None:
        self._client.close()

    def models(self) -> list[str]:
        return self._call(lambda: [str(model.id) for model in self._client.models.list().data])

    def ask(self, model: str, messages: list[Any], max_tokens: int, **options: Any) -> Answer:
        """The answer without its thoughts, which is never empty. It may be cut off."""
        request = {"model": model, "messages": messages, **options}
        has_room = bool(self._thinks)
        answer = self._send(request, max_tokens + THINKING_TOKENS * has_room)
        # Some models mark only the end of their thoughts, so the first cut-off answer is checked.
        may_think = answer.thought or not answer.text or self._thinks is None
        if answer.cut_off and may_think and not has_room:
            answer = self._send(request, max_tokens + THINKING_TOKENS)
            self._thinks = self._thinks or answer.thought
        if answer.cut_off and (answer.thought or not answer.text):
            raise NoAnswer(
                f"{model} at {self.name} reached its limit of tokens before it had answered. If it "
                "is a reasoning model, serve it with its thinking switched off"
            )
        if not answer.text:
            raise NoAnswer(f"{model} at {self.name} gave an empty answer")
        return answer

    def _send(self, request: dict[str, Any], limit: int) -> Answer:
        request = request | {"max_tokens": limit, "max_completion_tokens": limit}
        return self._call(lambda: self._complete(request))

    def _complete(self, request: dict[str, Any]) -> Answer:
        """Gives up options until the server takes the request, and only then remembers them."""
        refused = set(self._refused)
        while True:
            sent = {name: value for name, value in request.items() if name not in refused}
            try:
                answer = read_answer(self._client.chat.completions.create(**sent))
                break
            except openai.APIStatusError as error:
                if "Could not finish the message" in error.response.text:  # OpenAI's, with a 400
                    return Answer("", cut_off=True, thought=True)
                if not (option := _option_to_blame(error, sent)):
                    raise
            refused.add(option)
            if option == "max_tokens":
                refused.discard("max_completion_tokens")
        if "temperature" in refused - self._refused:
            log.warning("%s takes no temperature, so its answers may vary.", self.name)
        self._refused = refused
        return answer

    def _call(self, request: Callable[[], T]) -> T:
        """Raises outside the handlers, since the client's errors hold the URL and the key."""
        try:
            return request()
        except openai.OpenAIError as error:
            kind = Refused if getattr(error, "status_code", None) in (400, 413, 422) else AiemError
            failure = kind(f"the server {self.name} failed: {self._cause(error)}")
        except (AttributeError, LookupError, TypeError, ValueError):  # the client checks no reply
            failure = AiemError(
                f"{self.name} does not answer as an OpenAI-compatible server does: "
                "the address usually ends in /v1"
            )
        raise failure

    def _cause(self, error: openai.OpenAIError) -> str:
        if not isinstance(error, openai.APIStatusError):
            slow = isinstance(error, openai.APITimeoutError)
            return "it did not answer in time." if slow else "it cannot be reached."
        if error.status_code == 401:  # its words often quote a part of the key
            return "it answered 401. Give its key with --api-key-env."
        words = unquote(error.response.text.replace("\\/", "/"))
        words = self._secrets.sub("...", words)[:_SHOWN_CHARACTERS]
        hints = {
            403: " Give its key with --api-key-env.",
            404: " Check the model's name, and the address, which usually ends in /v1.",
        }
        return f"it answered {error.status_code}, {words!r}.{hints.get(error.status_code, '')}"


def _option_to_blame(error: openai.APIStatusError, sent: dict[str, Any]) -> str | None:
    """Servers that refuse log-probabilities do not all say so, and OpenAI answers 403."""
    if error.status_code not in (400, 403, 422):
        return None
    optional = [name for name in _OPTIONAL if name in sent]
    if error.param in optional:
        return error.param
    words = error.response.text.lower()
    return next((name for name in optional if name in words or name == "logprobs"), None)


def _connect(
    url: str, key: str | None, retries: int, timeout: float
) -> tuple[openai.OpenAI, re.Pattern[str]]:
    """The client, and a pattern for the secrets that a server's error might repeat."""
    # urlsplit's errors quote a password that has brackets or other odd characters.
    before, _, address = url.partition("://")[2].rpartition("@")
    user, _, password = before.partition(":")
    parts = urlsplit(f"//{address}")
    login = unquote(user), unquote(password)
    query = parse_qsl(parts.query, keep_blank_values=True)
    basic = base64.b64encode(":".join(login).encode()).decode() if any(login) else ""
    secrets = [key, basic, *login, *(value or name for name, value in query)]
    secrets += [unquote(step) for step in parts.path.split("/") if step != "v1"]
    longest_first = sorted(filter(None, secrets), key=len, reverse=True)

    # The client would pick up keys, account names and headers meant for OpenAI's own service.
    names = [name for name in os.environ if name.startswith("OPENAI_")]
    hidden = {name: os.environ.pop(name) for name in names}
    try:
        http = openai.DefaultHttpxClient(follow_redirects=False, auth=login if basic else None)
        client = openai.OpenAI(
            base_url=f"{safe_url(url)}{parts.path}",
            default_query=dict(query),
            api_key=key or "none",
            max_retries=retries,
            timeout=timeout,
            http_client=http,
        )
    finally:
        os.environ.update(hidden)
    for library in "httpx", "httpx2":
        logging.getLogger(library).addFilter(_with_safe_urls)
    return client, re.compile("|".join(map(re.escape, longest_first)) or "(?!)")


def _with_safe_urls(record: logging.LogRecord) -> bool:
    """The HTTP library logs each request's whole URL."""
    record.msg = re.sub(r"https?://\S+", lambda url: safe_url(url[0]), record.getMessage())
    record.args = ()
    return True
