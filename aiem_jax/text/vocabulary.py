"""From text to token ids and back."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from aiem_jax.text.spacing import numbers_apart, respaced
from aiem_jax.text.tokens import TokenIds

WORD_END = "</w>"  # CLIP marks these, and keeps no spaces


class Vocabulary:
    def __init__(self, tokenizer_json: str, bins: int) -> None:
        self.json = tokenizer_json
        self.tokenizer = Tokenizer.from_str(tokenizer_json)
        self.tokenizer.encode_special_tokens = True  # a caption that spells one is still text
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self.ids = TokenIds(self.tokenizer.get_vocab_size(), bins)
        self._drops_spaces = getattr(self.tokenizer.model, "end_of_word_suffix", None) == WORD_END

    @classmethod
    def learn(cls, texts: Iterable[str], size: int, bins: int) -> "Vocabulary":
        """Byte-level BPE, which can spell any later phrase in any language."""
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
        tokenizer.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(
            vocab_size=size, min_frequency=2, initial_alphabet=alphabet, show_progress=False
        )
        tokenizer.train_from_iterator(map(one_line, texts), trainer)
        return cls(tokenizer.to_str(), bins)

    def encode(self, text: str) -> list[int]:
        text = numbers_apart(one_line(text)) if self._drops_spaces else one_line(text)
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def decode(self, ids: Sequence[int]) -> str:
        text = self.tokenizer.decode(list(ids))
        if self._drops_spaces:
            return respaced(one_line(text.replace(WORD_END, " ")))
        return one_line(text)

    def spell(self, ids: Sequence[int]) -> str:
        """A target as people read it: `<3> <7> cut the onion`. BOS and EOS are left out."""
        pieces = []
        for is_text, run in itertools.groupby(ids, lambda token: token < self.ids.text):
            if is_text:
                pieces.append(self.decode(list(run)))
            else:
                pieces += [f"<{t - self.ids.first_time}>" for t in run if t >= self.ids.first_time]
        return " ".join(pieces)

    def words(self) -> np.ndarray:
        """bool [size]: the ids that a sentence may use."""
        allowed = np.arange(self.ids.size) < self.ids.text
        allowed[list(self.tokenizer.get_added_tokens_decoder())] = False
        return allowed

    def padded(self, texts: Sequence[str], length: int) -> np.ndarray:
        """int32 [texts, length], cut or padded with -1."""
        rows = [self.encode(text)[:length] for text in texts]
        return np.array([row + [-1] * (length - len(row)) for row in rows], np.int32)


def one_line(text: str) -> str:
    return " ".join(text.split())
