"""What a writer is: frames and a question go in, and sentences come out."""

from typing import NamedTuple, Protocol

import numpy as np
from PIL import Image

MAX_TOKENS = 24


class Sentence(NamedTuple):
    text: str  # with the start that was asked for, and without its full stop
    log_prob: float  # of what was written or scored; NaN if a server gives none
    tokens: int  # how many that sums over
    finished: bool = True  # false if it was cut off at `max_tokens`

    @property
    def mean_log_prob(self) -> float:
        return self.log_prob / max(self.tokens, 1)


class Writer(Protocol):
    @property
    def image_size(self) -> int:
        """Pixels a side. Frames of this size need no resizing."""

    def write(
        self,
        frames: np.ndarray,
        question: str,
        *,
        start: str = "",
        candidates: int = 1,
        max_tokens: int = MAX_TOKENS,
    ) -> list[Sentence]:
        """uint8 [F, H, W, 3] -> at most `candidates` one-sentence answers, best first."""


def squashed(frame: np.ndarray, size: int) -> np.ndarray:
    """uint8 [H, W, 3] -> [size, size, 3], with the filter that SmolVLM was trained on."""
    return np.asarray(Image.fromarray(frame).resize((size, size), Image.Resampling.LANCZOS))
