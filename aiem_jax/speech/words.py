"""A transcript as single words, each with the time by which it has been spoken."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from aiem_jax.events import Event

# Chinese, Japanese, Thai, Lao, Burmese and Khmer put no spaces between words.
UNSPACED = "\u3040-\u9fff\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
ENDS_SENTENCE = re.compile(r"[.?!…。？！؟।][\"'”»)]*$")  # noqa: RUF001
SLOW_WORD_SECONDS = 1.0  # in a cue that has no end
_WORD = re.compile(rf" ?(?:[{UNSPACED}]|[^ {UNSPACED}]+)")
_NOT_SPOKEN = re.compile(r"\[[^][]{1,40}\]|[♪♫]|>>")  # such as [Music], and a change of speaker


class Words(NamedTuple):
    """In the order of reading. Where cues overlap, the times go back."""

    texts: np.ndarray = np.zeros(0, object)  # each with its punctuation and the space before it
    times: np.ndarray = np.zeros(0)  # seconds

    @classmethod
    def of(cls, cues: Iterable[Event]) -> "Words":
        """Each cue's words are spread evenly over it, so that the last one ends with it."""
        texts: list[str] = []
        times: list[float] = []
        for cue in sorted(cues, key=lambda cue: cue.start):
            own = _WORD.findall(" " + " ".join(_NOT_SPOKEN.sub(" ", cue.sentence).split()))
            length = cue.end - cue.start if cue.end < math.inf else SLOW_WORD_SECONDS * len(own)
            texts += own
            times += [cue.start + max(length, 0) * n / len(own) for n in range(1, len(own) + 1)]
        return cls(np.array(texts, object), np.array(times))

    def between(self, after: float, until: float) -> "Words":
        chosen = (self.times > after) & (self.times <= until)
        return Words(self.texts[chosen], self.times[chosen])

    def then(self, later: "Words") -> "Words":
        return Words(np.r_[self.texts, later.texts], np.r_[self.times, later.times])

    @property
    def text(self) -> str:
        return "".join(self.texts).strip()


NO_WORDS = Words()
