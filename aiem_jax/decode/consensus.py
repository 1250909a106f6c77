"""Picks the sentence that is expected to agree most with the true one (minimum Bayes risk)."""

import functools
import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aiem_jax.metrics.ngrams import LENGTH_SIGMA, ORDERS, ngrams
from aiem_jax.metrics.tokenizer import tokenize

COMMON = 0.12  # a word in this share of the sentences counts for a third of another
TRUTH_WEIGHT = 0.15
ROUNDING = 1e-5  # it differs from run to run, and must not choose between two spellings
COUNTED = 5000  # sentences whose n-grams say what is rare


class _Grams(NamedTuple):
    ids: np.ndarray  # of its distinct n-grams
    weights: np.ndarray  # by rarity, with a length of 1 in each order
    words: np.ndarray  # the weight of each that is one word, and 0 for the others
    length: int


class Consensus:
    """Agreement is a CIDEr-like cosine, plus a little for how much of a sentence the other has."""

    def __init__(self, corpus: Sequence[str]) -> None:
        corpus = corpus[:: 1 + len(corpus) // COUNTED]
        self.count = len(corpus) + 1
        self.frequencies = Counter(
            gram for sentence in corpus for counts in ngrams(tokenize(sentence)) for gram in counts
        )
        self._grams = functools.lru_cache(1 << 14)(self._count)

    def best(self, sentences: Sequence[str], votes: np.ndarray, exact: np.ndarray) -> int:
        """The true sentence is like each of the `sentences` in proportion to its `votes`, and is
        that very one in proportion to `exact`. Ties go to the likelier, and then to the first."""
        agreement = self.agreement(sentences)
        np.fill_diagonal(agreement, 0)
        expected = agreement @ votes + (1 + TRUTH_WEIGHT) * exact
        return int(np.argmax(np.where(expected >= (1 - ROUNDING) * expected.max(), exact, -1)))

    def agreement(self, sentences: Sequence[str]) -> np.ndarray:
        """[said, true]"""
        grams = [self._grams(sentence) for sentence in sentences]
        rows = np.repeat(np.arange(len(grams)), [len(own.ids) for own in grams])
        ids, weights, words = (np.concatenate([own[part] for own in grams]) for part in range(3))
        _, columns, counts = np.unique(ids, return_inverse=True, return_counts=True)
        shared = counts[columns] > 1  # the rest, which is most, adds nothing between two sentences
        columns = np.cumsum(counts > 1)[columns] - 1
        vectors, bags = np.zeros((2, len(grams), np.count_nonzero(counts > 1)), np.float32)
        vectors[rows[shared], columns[shared]] = weights[shared]
        bags[rows[shared], columns[shared]] = words[shared]
        lengths, sizes = np.array([(own.length, own.words.sum()) for own in grams]).T
        alike = np.exp(-np.square(lengths[:, None] - lengths) / (2 * LENGTH_SIGMA**2))
        true = bags @ (bags > 0).T / (0.85 * sizes[:, None] + 0.15 * sizes + 1e-9)
        return vectors @ vectors.T / ORDERS * alike + TRUTH_WEIGHT * true

    def _count(self, sentence: str) -> _Grams:
        orders, weights, words = ngrams(tokenize(sentence)), [], []
        ids = [hash(gram) for counts in orders for gram in counts]
        for counts in orders:
            seen = [self.frequencies[gram] for gram in counts]
            rarity = [math.log((self.count + 1) / (1 + times)) ** 0.5 for times in seen]
            own = [count * weight for count, weight in zip(counts.values(), rarity, strict=True)]
            weights += [weight / (math.hypot(*own) + 1e-9) for weight in own]
            words += [(counts is orders[0]) * (1 if n > COMMON * self.count else 3) for n in seen]
        return _Grams(np.array(ids, int), np.array(weights), np.array(words), orders[0].total())
