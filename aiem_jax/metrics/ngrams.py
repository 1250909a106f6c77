"""BLEU-4 and CIDEr-D, from 0 to 1 and from 0 to 10, on sentences from `tokenize`."""

import functools
import math
from collections import Counter
from collections.abc import Iterable, Sequence

ORDERS = 4
LENGTH_SIGMA = 6.0

Ngram = tuple[str, ...]


def count_ngrams(words: Sequence[str], order: int) -> Counter[Ngram]:
    return Counter(zip(*(words[shift:] for shift in range(order)), strict=False))


@functools.lru_cache(maxsize=1 << 15)  # a video's sentences come back at every threshold
def ngrams(sentence: str) -> tuple[Counter[Ngram], ...]:
    """The counts of each order, from 1. They are shared, so leave them unchanged."""
    words = sentence.split()
    return tuple(count_ngrams(words, order) for order in range(1, ORDERS + 1))


def bleu4(pairs: Iterable[tuple[str, str]]) -> float:
    """Corpus BLEU of (hypothesis, reference) pairs, with the COCO evaluator's smoothing."""
    hits, totals, reference_length = [0] * ORDERS, [0] * ORDERS, 0
    for hypothesis, reference in pairs:
        ours, theirs = ngrams(hypothesis), ngrams(reference)
        reference_length += theirs[0].total()
        for order, (own, other) in enumerate(zip(ours, theirs, strict=True)):
            hits[order] += sum(min(own[gram], other[gram]) for gram in own.keys() & other.keys())
            totals[order] += own.total()
    precisions = ((hit + 1e-15) / (total + 1e-9) for hit, total in zip(hits, totals, strict=True))
    ratio = (totals[0] + 1e-15) / (reference_length + 1e-9)
    brevity = math.exp(min(0.0, 1 - 1 / ratio)) if totals[0] else 0.0
    return math.prod(precisions) ** (1 / ORDERS) * brevity


def length_penalty(hypothesis: str, reference: str) -> float:
    """CIDEr-D's factor, from 1 for equal lengths down to 0. The original counts bigrams."""
    gap = ngrams(hypothesis)[1].total() - ngrams(reference)[1].total()
    return math.exp(-(gap**2) / (2 * LENGTH_SIGMA**2))


class Cider:
    """CIDEr-D, with n-grams weighted by their rarity among `documents`.

    The evaluators' documents are one video's paired references. A reward would use a corpus.
    """

    def __init__(self, documents: Iterable[str]) -> None:
        repeats = Counter(documents)
        frequencies: dict[Ngram, int] = {}
        for document, times in repeats.items():
            for counts in ngrams(document):
                for gram in counts:
                    frequencies[gram] = frequencies.get(gram, 0) + times
        self._unseen = math.log(max(1, repeats.total()))
        self._idf = {gram: self._unseen - math.log(count) for gram, count in frequencies.items()}

    def score(self, hypothesis: str, reference: str) -> float:
        ours, theirs = ngrams(hypothesis), ngrams(reference)
        total = 0.0
        for own, other in zip(ours, theirs, strict=True):
            overlap = math.fsum(
                min(own[gram], other[gram]) * other[gram] * self._idf.get(gram, self._unseen) ** 2
                for gram in own.keys() & other.keys()
            )
            if overlap:
                total += overlap / (self._norm(own) * self._norm(other))
        return 10 * total / ORDERS * length_penalty(hypothesis, reference)

    def _norm(self, counts: Counter[Ngram]) -> float:
        return math.hypot(*(n * self._idf.get(gram, self._unseen) for gram, n in counts.items()))


def cider(pairs: Sequence[tuple[str, str]]) -> float:
    """The mean over (hypothesis, reference) pairs, whose references are the documents."""
    weights = Cider(reference for _, reference in pairs)
    return math.fsum(weights.score(*pair) for pair in pairs) / max(1, len(pairs))
