"""Has a vision model behind an OpenAI-compatible server write the sentences."""

import base64
import io
import math
import re
from typing import Any

import numpy as np
import openai
from PIL import Image

from aiem_jax.decode.writer import MAX_TOKENS, Sentence
from aiem_jax.errors import AiemError
from aiem_jax.phrases import client

_SENTENCE_END = re.compile(r"[.!](?=\s|$)|\n")
_SAMPLING_TEMPERATURE = 0.7


class ServerWriter:
    """A `Writer` that sends frames to `url`, and nowhere else."""

    image_size = 512

    def __init__(
        self,
        url: str,
        model: str | None = None,
        api_key: str | None = None,
        *,
        retries: int = 5,
        timeout: float = 120.0,
    ) -> None:
        """With no `model`, the server is asked now, and must serve exactly one."""
        self.url = url
        self.client = client.connect(openai.OpenAI, url, api_key, retries, timeout)
        self.model = model or self._only_model()
        self.extras: dict[str, Any] = {"logprobs": True}

    def write(
        self,
        frames: np.ndarray,
        question: str,
        *,
        start: str = "",
        candidates: int = 1,
        max_tokens: int = MAX_TOKENS,
    ) -> list[Sentence]:
        """uint8 [F, H, W, 3] -> the greedy answer, and then sampled ones that differ from it.

        The protocol cannot force a `start`, so it is asked for in words.
        """
        text = f'{question} Begin with "{start.strip()}".' if start.strip() else question
        content = [*map(_picture, frames), {"type": "text", "text": text}]
        request = {"messages": [{"role": "user", "content": content}], "max_tokens": max_tokens}
        found: dict[str, Sentence] = {}
        for number in range(candidates):  # few servers take `n`
            sampling = {"temperature": _SAMPLING_TEMPERATURE, "seed": number} if number else {}
            with client.reading_reply(self.url):
                reply = self._ask({"model": self.model, "temperature": 0} | request | sampling)
                sentence = _first_sentence(reply.choices[0])
            if not (sentence.text or sentence.finished):
                raise AiemError(
                    f"{self.model} at {self.url} wrote nothing in {max_tokens} tokens. If it is a "
                    "reasoning model, serve it with its thinking switched off"
                )
            found.setdefault(sentence.text, sentence)
        return list(found.values())

    def _ask(self, request: dict[str, Any]) -> Any:
        try:
            return self.client.chat.completions.create(**request, **self.extras)
        except openai.OpenAIError as error:
            refused = isinstance(error, openai.BadRequestError | openai.UnprocessableEntityError)
            if not (refused and self.extras):
                raise AiemError(client.failure(self.url, error)) from None
        self.extras = {}  # some servers refuse a request for log-probabilities
        return self._ask(request)

    def _only_model(self) -> str:
        try:
            with client.reading_reply(self.url):
                names = [str(model.id) for model in self.client.models.list().data]
        except openai.OpenAIError as error:
            raise AiemError(client.failure(self.url, error)) from None
        if len(names) != 1:
            served = ", ".join(names)[:300] or "no model"
            raise AiemError(f"{self.url} lists {served}: name the one to use with --writer")
        return names[0]


def _picture(frame: np.ndarray) -> dict[str, Any]:
    jpeg = io.BytesIO()
    Image.fromarray(frame).save(jpeg, "JPEG", quality=90)
    data = base64.b64encode(jpeg.getvalue()).decode()
    return {"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{data}"}}


def _first_sentence(choice: Any) -> Sentence:
    answer = (choice.message.content or "").lstrip()
    end = _SENTENCE_END.search(answer)
    text = answer[: end.start()] if end else answer
    written, log_probs = "", []
    for token in (choice.logprobs and choice.logprobs.content) or []:
        if len(written.lstrip()) <= len(text):  # up to and with the token that ends it
            log_probs.append(float(token.logprob))
        written += token.token
    finished = bool(end) or choice.finish_reason != "length"
    total = sum(log_probs) if log_probs else math.nan
    return Sentence(text.strip(), total, len(log_probs), finished)
