"""Reads a chat server's reply, and keeps a reasoning model's thoughts out of the answer."""

import itertools
import re
from typing import Any, NamedTuple

_TAG = r"(?:\w+:)?(?:think|thinking|thought|reasoning)"
# The marks of Qwen, DeepSeek and most others; then of Mistral, Kimi, gpt-oss and Gemma.
_OPENING = rf"<{_TAG}>|\[THINK\]|◁think▷|<\|channel\|>analysis|<\|channel>thought"
_CLOSING = rf"</{_TAG}>|\[/THINK\]|◁/think▷|<\|channel\|>final<\|message\|>|<channel\|>"
_THOUGHTS = re.compile(rf"(?:{_OPENING}).*?(?:{_CLOSING}|\Z)", re.I | re.S)
_UNOPENED_THOUGHTS = re.compile(rf"\A.*(?:{_CLOSING})", re.I | re.S)  # the prompt opened them
_WRAPPING = re.compile(r"</?answer>|<\|(?:begin_of_box|end_of_box|return)\|>")
_LONGEST_ANSWER = 1000  # words; a model that is cut off after more was still thinking


class Answer(NamedTuple):
    """What a server's model replied, without its thoughts."""

    text: str
    cut_off: bool  # by the limit on tokens
    thought: bool  # true if the model thought first, in the text or apart from it
    tokens: tuple[tuple[str, float], ...] = ()  # each one's text and log-probability, if given


def without_thoughts(text: str) -> str:
    return _UNOPENED_THOUGHTS.sub("", _THOUGHTS.sub("", text))


def read_answer(reply: Any) -> Answer:
    choice = reply.choices[0]
    content = choice.message.content or ""
    chunks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    written = "".join(chunk["text"] for chunk in chunks if chunk["type"] == "text")
    said = without_thoughts(written)
    text, cut_off = _WRAPPING.sub("", said).strip(), choice.finish_reason == "length"
    details = reply.usage and reply.usage.completion_tokens_details
    signs = [
        said != written,
        any(chunk["type"] == "thinking" for chunk in chunks),
        getattr(choice.message, "reasoning_content", None),
        getattr(choice.message, "reasoning", None),
        details and details.reasoning_tokens,
        cut_off and len(text.split()) > _LONGEST_ANSWER,
    ]
    scored = (choice.logprobs and choice.logprobs.content) or []
    tokens = [(token.token, float(token.logprob)) for token in scored]
    if any(signs):
        tokens = _tokens_from(text, tokens)
    return Answer(text, cut_off, any(signs), tuple(tokens))


def _tokens_from(text: str, tokens: list[tuple[str, float]]) -> list[tuple[str, float]]:
    """The tokens from the one in which the text last starts, or none if they do not spell it."""
    start = "".join(piece for piece, _ in tokens).rfind(text)
    ends = itertools.accumulate(len(piece) for piece, _ in tokens)
    return [token for token, end in zip(tokens, ends, strict=True) if 0 <= start < end]
