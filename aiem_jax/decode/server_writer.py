"""Has a vision model behind an OpenAI-compatible server write the sentences."""

import base64
import io
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from aiem_jax.decode.writer import MAX_TOKENS, Question, Sentence, Sight, by_word
from aiem_jax.errors import AiemError
from aiem_jax.phrases.answers import Answer
from aiem_jax.phrases.client import Chat

_SENTENCE_END = re.compile(r"[.!](?=\s|$)|\n")
_LONGEST_SIDE = 1024  # pixels
_SAMPLING_TEMPERATURE = 0.7
_LONG_ANSWER, _SHORT_ANSWER = 48, 8  # tokens; large models are wordy
_SURE_ODDS = 3.0  # of a "Yes", since not all servers give probabilities


class ServerWriter:
    """A writer that sends frames to `url`, and nowhere else."""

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
        self.chat = Chat(url, api_key, retries, timeout)
        self.model = model or self._only_model()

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
        found: dict[str, Sentence] = {}
        for number in range(candidates):  # few servers take `n`
            sampling = {"temperature": _SAMPLING_TEMPERATURE, "seed": number} if number else {}
            sentence = _first_sentence(self.ask(list(frames), text, max_tokens, **sampling))
            found.setdefault(sentence.text, sentence)
        return list(found.values())

    def ask(
        self, frames: Sequence[np.ndarray], text: str, max_tokens: int, **sampling: Any
    ) -> Answer:
        """One request about frames uint8 [H, W, 3]. The whole answer is kept."""
        content = [*map(_picture, frames), {"type": "text", "text": text}]
        options = {"temperature": 0, "logprobs": True, **sampling}
        return self.chat.ask(
            self.model, [{"role": "user", "content": content}], max_tokens, **options
        )

    def look(self, frames: np.ndarray, questions: Sequence[Question]) -> Sight:
        """Nothing is sent until a question is asked."""
        return _ServerSight(self, frames)

    def _only_model(self) -> str:
        names = self.chat.models()
        if len(names) != 1:
            served = ", ".join(names)[:300] or "no model"
            raise AiemError(f"{self.chat.name} lists {served}: name the one to use with --writer")
        return names[0]


class _ServerSight(NamedTuple):
    """Each question is a request."""

    writer: ServerWriter
    frames: np.ndarray

    def answer(self, question: Question) -> Sentence:
        text, start, _ = question
        return self.writer.write(self.frames, text, start=start, max_tokens=_LONG_ANSWER)[0]

    def odds(self, questions: Sequence[str]) -> list[float]:
        asked = (f"{question} Answer yes or no." for question in questions)
        replies = (self.writer.write(self.frames, q, max_tokens=_SHORT_ANSWER)[0] for q in asked)
        return [_SURE_ODDS if re.match(r"\W*yes", r.text, re.I) else -_SURE_ODDS for r in replies]


def _picture(frame: np.ndarray) -> dict[str, Any]:
    jpeg, image = io.BytesIO(), Image.fromarray(frame)
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    image.save(jpeg, "JPEG", quality=90)
    data = base64.b64encode(jpeg.getvalue()).decode()
    return {"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{data}"}}


def _first_sentence(answer: Answer) -> Sentence:
    end = _SENTENCE_END.search(answer.text)
    text = answer.text[: end.start()] if end else answer.text
    written, pieces = "", []
    for piece, log_prob in answer.tokens:
        if len(written.lstrip()) <= len(text):  # up to and with the token that ends it
            pieces.append((piece, log_prob))
        written += piece
    finished = bool(end) or not answer.cut_off
    total = sum(log_prob for _, log_prob in pieces) if pieces else math.nan
    words = by_word(pieces[: -1 if end else None])
    fits = len(words) == len(text.split())  # some servers spell tokens in their own way
    return Sentence(text.strip(), total, len(pieces), finished, words if fits else ())
