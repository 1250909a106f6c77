"""The speech stream: a row for each frame, from the words that were spoken by the frame's time.

A word reaches the model only once it has been spoken, and a cue's words are spread evenly over the
cue. Each frame gets the mean embedding of the latest words, and a few numbers about pauses, the
ends of sentences and the time since the first word. The decoder also gets the words of its span
(`speech.tokens`), and learns to copy from them. A pretrained decoder reads them as text too.
"""

import functools
import hashlib
import math
from collections.abc import Mapping

import numpy as np
from tokenizers import Tokenizer

from aiem_jax.backbones import pretrained
from aiem_jax.platform import files
from aiem_jax.speech.words import ENDS_SENTENCE, Words

VERSION = 1  # of the way that rows are made
CUES = 8  # the last columns of a row, which are about how and when, and not what
HALF_LIFE_SECONDS = 2.0  # of a word's weight, unless frames are further apart
REMEMBERED = 10  # half-lives
SINCE_FIRST_WORD = (20, 100, 400)  # seconds; talks open with greetings
_FRAMES_AT_ONCE = 64


class SpeechStream:
    """Sums the latest words' vectors, which are the token embeddings of a pretrained text model."""

    def __init__(self, tokenizer_json: str, vectors: np.ndarray) -> None:
        """`vectors` are float16 [tokens, E]."""
        self.tokenizer_json, self.vectors = tokenizer_json, vectors
        self.width = vectors.shape[1] + CUES
        self._tokenizer = Tokenizer.from_str(tokenizer_json)
        self._tokenizer.encode_special_tokens = True  # a word that spells one is still text
        self._tokenizer.no_padding()
        self._vector = functools.lru_cache(1 << 15)(self._embed)

    @classmethod
    def load(cls, name: str) -> "SpeechStream":
        """From a Hugging Face name or a folder."""
        table = np.asarray(pretrained.load_text(name)[1]["text"]["embedding"], np.float32)
        table = table - table.mean(0)
        table /= np.median(np.linalg.norm(table, axis=1))
        tokenizer = pretrained.model_file(name, "tokenizer.json").read_bytes().decode()
        return cls(tokenizer, table.astype(np.float16))

    @classmethod
    def of(cls, arrays: Mapping[str, np.ndarray]) -> "SpeechStream":
        return cls(arrays["speech_tokenizer"].tobytes().decode(), arrays["speech_vectors"])

    def arrays(self) -> dict[str, np.ndarray]:
        """As a model stores it."""
        tokenizer = np.frombuffer(self.tokenizer_json.encode(), np.uint8)
        return {"speech_tokenizer": tokenizer, "speech_vectors": self.vectors}

    @functools.cached_property
    def identity(self) -> str:
        """Changes when the rows do."""
        vectors = hashlib.sha256(self.vectors.tobytes()).hexdigest()
        return files.digest(VERSION, self.tokenizer_json, vectors)

    @staticmethod
    def memory(step: float) -> float:
        """The seconds for which a word counts, at a frame every `step` seconds."""
        return REMEMBERED * max(HALF_LIFE_SECONDS, step)

    def rows(self, words: Words, times: np.ndarray, step: float) -> np.ndarray:
        """float16 [times, width], for frames that are `step` seconds apart.

        They are zeros until the first word.
        """
        began = words.times.min(initial=math.inf)
        rows = np.zeros((len(times), self.width), np.float16)
        for first in range(np.searchsorted(times, began), len(times), _FRAMES_AT_ONCE):
            own = times[first : first + _FRAMES_AT_ONCE]
            recent = words.between(own[0] - self.memory(step), own[-1])
            rows[first : first + len(own)] = self._rows(recent, own, step, began)
        return rows

    def _rows(self, words: Words, times: np.ndarray, step: float, began: float) -> np.ndarray:
        ages = times[:, None] - words.times  # [frames, words]
        ages[(ages < 0) | (ages >= self.memory(step))] = np.inf
        vectors = np.array([self._vector(text) for text in words.texts], np.float32)
        weights = 0.5 ** (ages / max(HALF_LIFE_SECONDS, step))
        sums = weights @ vectors.reshape(-1, self.vectors.shape[1])
        content = sums / np.sqrt(np.square(sums).sum(1, keepdims=True) + 0.5)

        is_new = ages < step
        ends_sentence = np.array([bool(ENDS_SENTENCE.search(text)) for text in words.texts], bool)
        pause = ages.min(1, initial=np.inf)
        since_sentence = ages[:, ends_sentence].min(1, initial=np.inf)
        cues = [np.sqrt(is_new.sum(1) / step), pause >= step, np.exp(-pause / (2 * step))]
        cues += [since_sentence < step, np.exp(-since_sentence / (2 * step))]
        cues += [np.exp((began - times) / seconds) for seconds in SINCE_FIRST_WORD]
        return np.c_[content, np.stack(cues, 1)]

    def _embed(self, word: str) -> np.ndarray:
        ids = self._tokenizer.encode(word, add_special_tokens=False).ids
        return self.vectors[ids].sum(0, np.float32) / math.sqrt(max(len(ids), 1))
