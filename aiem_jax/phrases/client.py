"""The client of an OpenAI-compatible server, for phrases and for sentences about frames."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from urllib.parse import urlsplit

import openai

from aiem_jax.errors import AiemError

Client = TypeVar("Client", openai.OpenAI, openai.AsyncOpenAI)


def key_in(variable: str | None) -> str | None:
    """The key in the environment variable that `--api-key-env` names."""
    key = os.environ.get(variable, "").strip() if variable else None
    if key == "":  # the value is not shown: it may be the key itself, given by mistake
        raise AiemError("--api-key-env should name an environment variable that is set")
    return key


def require_url(url: str) -> None:
    if not url.lower().startswith(("http://", "https://")):
        raise AiemError(f"--server {url} should start with http:// or https://")
    try:
        host, _ = urlsplit(url).hostname, urlsplit(url).port
    except ValueError as error:
        raise AiemError(f"--server {url} is no address: {error}") from None
    if not host:
        raise AiemError(f"--server {url} names no host")


def connect(kind: type[Client], url: str, key: str | None, retries: int, timeout: float) -> Client:
    """It speaks to that address alone, and follows no redirect."""
    require_url(url)
    waits = kind is openai.OpenAI
    http: Any = openai.DefaultHttpxClient if waits else openai.DefaultAsyncHttpxClient
    # The client would pick up keys, account names and headers meant for OpenAI's own service.
    names = [name for name in os.environ if name.startswith("OPENAI_")]
    hidden = {name: os.environ.pop(name) for name in names}
    try:
        return kind(
            base_url=url,
            api_key=key or "none",
            max_retries=retries,
            timeout=timeout,
            http_client=http(follow_redirects=False),
        )
    finally:
        os.environ.update(hidden)


@contextmanager
def reading_reply(url: str) -> Iterator[None]:
    """The client does not check a reply, so one of another form fails where it is read."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError):
        raise AiemError(
            f"{url} does not answer as an OpenAI-compatible server does: "
            "the address usually ends in /v1"
        ) from None


def failure(url: str, error: openai.OpenAIError) -> str:
    denied = isinstance(error, openai.AuthenticationError | openai.PermissionDeniedError)
    hint = " Give its key with --api-key-env." if denied else ""
    if isinstance(error, openai.NotFoundError):
        hint = " Check the model's name, and the address, which usually ends in /v1."
    cause = str(error).rstrip(".")
    if isinstance(error, openai.APIStatusError):  # its own text leaves out some servers' reasons
        cause = f"it answered {error.status_code}, {error.response.text[:300]!r}"
    return f"the server {url} failed: {cause}.{hint}"
