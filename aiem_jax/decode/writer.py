"""What a writer is: frames and a question go in, and sentences come out."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from PIL import Image

MAX_TOKENS = 24


class Sentence(NamedTuple):
    text: str  # with the start that was asked for, and without its full stop
    log_prob: float  # of what was written or scored; NaN if a server gives none
    tokens: int  # how many that sums over
    finished: bool = True  # false if it was cut off at `max_tokens`
    word_log_probs: tuple[float, ...] = ()  # for `text.split()`; none if a server gives none

    @property
    def mean_log_prob(self) -> float:
        return self.log_prob / max(self.tokens, 1)


class Question(NamedTuple):
    text: str
    start: str = ""  # of the answer
    max_tokens: int = MAX_TOKENS


class Sight(Protocol):
    """Frames that a writer has been shown."""

    def answer(self, question: Question) -> Sentence:
        """The greedy one."""

    def odds(self, questions: Sequence[str]) -> list[float]:
        """For each, the log-odds of "Yes" against "No"."""


def by_word(pieces: Iterable[tuple[str, float]]) -> tuple[float, ...]:
    """Tokens' texts and log-probabilities -> those of the words that spaces part."""
    sums: list[float] = []
    between = True
    for text, log_prob in pieces:
        if text.strip():
            sums += [0.0] * (len(text.split()) - (not between and not text[0].isspace()))
            sums[-1] += log_prob
        between = text[-1].isspace() if text else between
    return tuple(sums)


def squashed(frame: np.ndarray, size: int) -> np.ndarray:
    """uint8 [H, W, 3] -> [size, size, 3], with the filter that SmolVLM was trained on."""
    return np.asarray(Image.fromarray(frame).resize((size, size), Image.Resampling.LANCZOS))
