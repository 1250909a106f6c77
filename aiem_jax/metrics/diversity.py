"""How much one video's sentences repeat each other, from 0 to 1. Lower is better.

`self_bleu` is the BLEU-4 of each of a video's sentences against its others. An n-gram order with no
hits counts 0.1. This score has no official version. `re` is the share of a video's 4-grams that
repeat, which MART calls R@4.
"""

import bisect
import math
from collections import Counter
from collections.abc import Iterable, Sequence

from aiem_jax.metrics.ngrams import ORDERS, Ngram, count_ngrams, ngrams
from aiem_jax.metrics.scripts import in_ascii


def repetition(sentences: Iterable[str]) -> float:
    """RE, or R@4, of raw sentences: the share of 4-grams that the video has already used."""
    counts: Counter[Ngram] = Counter()
    for sentence in sentences:
        counts.update(
            count_ngrams(in_ascii(sentence).removesuffix(".").replace(",", " ").split(), 4)
        )
    return 1 - len(counts) / counts.total() if counts else 0.0


def self_bleu(sentences: Sequence[str]) -> float:
    """The mean BLEU-4 of each tokenised sentence against all the others; NaN under two.

    An order with no hit counts 0.1 hits (Chen and Cherry's first smoothing).
    """
    if len(sentences) < 2:
        return math.nan
    # An n-gram's two highest counts give its highest count in the other sentences.
    highest: dict[Ngram, tuple[int, int]] = {}
    for sentence in sentences:
        for counts in ngrams(sentence):
            for gram, count in counts.items():
                first, second = highest.get(gram, (0, 0))
                highest[gram] = (count, first) if count > first else (first, max(second, count))
    lengths = sorted(len(sentence.split()) for sentence in sentences)

    def against_the_rest(sentence: str) -> float:
        orders = ngrams(sentence)
        hits = [sum(min(n, highest[gram][1]) for gram, n in counts.items()) for counts in orders]
        if not hits[0]:
            return 0.0
        precision = math.prod(
            (hit or 0.1) / max(1, counts.total()) for hit, counts in zip(hits, orders, strict=True)
        )
        length = orders[0].total()
        own = bisect.bisect_left(lengths, length)
        neighbours = lengths[max(0, own - 1) : own] + lengths[own + 1 : own + 2]
        closest = min(neighbours, key=lambda other: abs(other - length))
        return precision ** (1 / ORDERS) * math.exp(min(0.0, 1 - closest / length))

    return math.fsum(map(against_the_rest, sentences)) / len(sentences)
