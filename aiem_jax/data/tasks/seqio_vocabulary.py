"""The project's vocabulary as seqio's, which spells targets as `<3> <7> cut the onion <eos>`."""

import functools
import html
import itertools
import re
from collections.abc import Callable, Iterable

import numpy as np

from aiem_jax.data.tasks.tensorflow_setup import seqio, tf
from aiem_jax.text.vocabulary import Vocabulary

EOS = "<eos>"


class SeqioVocabulary(seqio.Vocabulary):
    """In words, < > and & are escaped as in HTML, so that no sentence can spell a time token."""

    def __init__(self, load: Callable[[], Vocabulary]) -> None:
        super().__init__()
        self.load = functools.cache(load)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SeqioVocabulary) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def _identity(self) -> tuple[str, int]:
        return self.load().json, self.load().ids.bins

    @property
    def bos_id(self) -> int:
        return self.load().ids.bos

    @property
    def eos_id(self) -> int:
        return self.load().ids.eos

    @property
    def unk_id(self) -> None:
        return None

    @property
    def _base_vocab_size(self) -> int:
        return self.load().ids.size  # as seqio's extra ids, time tokens would decode to <unk>

    def _encode(self, text: str) -> list[int]:
        vocabulary, ids = self.load(), []
        for number, piece in enumerate(re.split(r"<(\d+|eos)>", text)):
            if number % 2:
                ids.append(
                    self.eos_id if piece == "eos" else vocabulary.ids.first_time + int(piece)
                )
            elif piece.strip():
                ids += vocabulary.encode(html.unescape(piece))
        return ids

    def decode(self, ids: Iterable[int]) -> str:
        """seqio's own stops at the first EOS, and here each segment has one."""
        return self._decode(np.trim_zeros([int(token) for token in ids], "b"))  # 0 is padding

    def _decode(self, ids: Iterable[int]) -> str:
        vocabulary, pieces = self.load(), []
        for is_text, run in itertools.groupby(ids, lambda token: 0 <= token < vocabulary.ids.text):
            if is_text:
                pieces.append(html.escape(vocabulary.decode(list(run)), quote=False))
                continue
            for token in run:
                if token == self.eos_id:
                    pieces.append(EOS)
                elif vocabulary.ids.first_time <= token < vocabulary.ids.size:
                    pieces.append(f"<{token - vocabulary.ids.first_time}>")
        return " ".join(pieces)

    def _encode_tf(self, text: tf.Tensor) -> tf.Tensor:
        def encode(raw: bytes) -> np.ndarray:
            return np.array(self._encode(raw.decode()), np.int32)

        return tf.ensure_shape(tf.numpy_function(encode, [text], tf.int32), [None])

    def decode_tf(self, ids: tf.Tensor) -> tf.Tensor:
        return self._decode_tf(ids)

    def _decode_tf(self, ids: tf.Tensor) -> tf.Tensor:
        return tf.ensure_shape(tf.numpy_function(self.decode, [ids], tf.string), [])
