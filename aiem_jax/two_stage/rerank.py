"""Re-ranking of proposals, and of an ensemble's captions (section 3.4).

Proposals are ranked by their quality, the first captioner's confidence, and how usual their
position and length are. Captions are ranked by their unique words and predicted concepts.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from aiem_jax.phrases import grammar
from aiem_jax.two_stage.concepts import concepts_in
from aiem_jax.two_stage.settings import Rerank

BINS = 10


@dataclass(frozen=True)
class Priors:
    """How often training events have their middle, or their length, in each share of a video."""

    position: tuple[float, ...]
    length: tuple[float, ...]

    @classmethod
    def fit(cls, shares: np.ndarray) -> "Priors":
        """From spans [N, 2] as shares of their videos. Every bin starts with one event."""
        counts = [1 + np.bincount(bins, minlength=BINS) for bins in _bins(shares, BINS)]
        return cls(*(tuple((count / count.sum()).tolist()) for count in counts))


def _bins(shares: np.ndarray, count: int) -> np.ndarray:
    """[2, N]: of the middles, and of the lengths."""
    values = np.stack([shares.mean(1), shares[:, 1] - shares[:, 0]])
    return (values * count).astype(int).clip(0, count - 1)


def best_proposals(
    shares: np.ndarray,
    quality: np.ndarray,
    describability: np.ndarray,
    priors: Priors,
    weights: Rerank,
) -> list[int]:
    """The indices of those to keep, best first, by a weighted sum of four log-probabilities."""
    middles, lengths = _bins(shares, len(priors.position))
    factors = [quality, describability, np.take(priors.position, middles)]
    logs = np.log(np.maximum([*factors, np.take(priors.length, lengths)], 1e-30))
    scores = np.array([1, weights.describability, weights.position, weights.length]) @ logs
    return np.argsort(-scores, kind="stable")[: weights.keep].tolist()


def best_caption(sentences: Sequence[str], predicted: Mapping[str, float], weights: Rerank) -> int:
    """By its unique words, and its concepts' predicted probabilities. Ties go to the first."""

    def score(sentence: str) -> float:
        unique = len(set(grammar.split(sentence)) - {","})
        matches = sum(predicted.get(concept, 0) for concept in sorted(concepts_in(sentence)))
        return weights.unique_words * unique + matches

    return int(np.argmax([score(sentence) for sentence in sentences]))
