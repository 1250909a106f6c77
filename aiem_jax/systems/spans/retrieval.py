"""Retrieves sentences for a span, by its look and by what was retrieved before it.

A span's features are taken to be a linear function of its sentence's embedding, plus noise. Where
that noise is whitened, a cosine says how well a sentence explains a span. Shapes: N phrases, P
features, and E for a text embedding.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from aiem_jax.backbones.towers import unit

UNSEEN_ORDER = 0.05  # the weight of a phrase's frequency, beside what followed the last one
REPEAT_PENALTY = 0.7
CARRIED = 0.3  # of the belief about the last event, since a span may be a false one


class SentenceMap(NamedTuple):
    centre: np.ndarray  # [P]
    whiten: np.ndarray  # [P, P]
    text_centre: np.ndarray  # [E]
    to_keys: np.ndarray  # [E, P]

    @classmethod
    def fit(
        cls, looks: np.ndarray, embeddings: np.ndarray, ridge: float, shrinkage: float
    ) -> "SentenceMap":
        """From events' features [events, P] and their sentences' embeddings [events, E]."""
        centre, text_centre = looks.mean(0), embeddings.mean(0)
        x, y = looks - centre, embeddings - text_centre
        to_looks = np.linalg.solve(y.T @ y + ridge * np.eye(y.shape[1], dtype=y.dtype), y.T @ x)
        noise = x - y @ to_looks
        variances, directions = np.linalg.eigh(noise.T @ noise / len(noise))
        whiten = directions / np.sqrt(variances.clip(0) + shrinkage * variances.mean() + 1e-6)
        return cls(centre, whiten, text_centre, to_looks @ whiten)

    def keys(self, embeddings: np.ndarray) -> np.ndarray:
        return unit((embeddings - self.text_centre) @ self.to_keys)

    def queries(self, looks: np.ndarray) -> np.ndarray:
        return unit((looks - self.centre) @ self.whiten)


class Order(NamedTuple):
    """Which phrases followed which in the training videos, and how long they lasted.

    A video's start is phrase N.
    """

    pairs: np.ndarray  # int [2, M]: the earlier phrase, and the later
    weights: np.ndarray  # [M]
    log_lengths: np.ndarray  # [N]: of frames

    @classmethod
    def fit(cls, videos: list[np.ndarray], lengths: np.ndarray, count: int) -> "Order":
        """From each video's phrases in the order of their ends; -1 for one outside the table.

        `lengths` are those of all their events, in frames.
        """
        found = [
            (earlier, later, 0.3**skipped)  # steps are left out, swapped and missed
            for phrases in videos
            for at, earlier in enumerate([count, *phrases])
            for skipped, later in enumerate(phrases[at : at + 3])
            if min(earlier, later) >= 0
        ]
        rows = np.reshape(found, (-1, 3)).T
        # Each pair is kept once, so that retrieving for a span does not cost more with each video.
        pairs, same = np.unique(rows[:2].astype(np.int32), axis=1, return_inverse=True)
        weights = np.bincount(same.ravel(), rows[2])
        totals = np.bincount(pairs[0], weights, count + 1) + 0.5
        places, logs = np.concatenate([np.zeros(0, int), *videos]) + 1, np.log(lengths)
        usual = logs.sum() / max(len(logs), 1)  # it counts as two more events of each phrase
        sums, counts = (np.bincount(places, own, count + 1)[1:] for own in (logs, None))
        return cls(pairs, weights / totals[pairs[0]], (sums + 2 * usual) / (counts + 2))


@dataclass(frozen=True)
class Tuning:
    """Cross-validation over the training videos chooses these."""

    background: float = 0.0  # the share of a span's background that is taken from its mean
    ridge: float = 3.0
    shrinkage: float = 1.0
    sharpness: float = 20.0  # turns a cosine into a logit
    order: float = 0.0  # how much the earlier sentences count
    length: float = 0.0  # how much a span's length counts

    def looks(self, summaries: np.ndarray) -> np.ndarray:
        """[..., 3, P] -> [..., P]"""
        return summaries[..., 0, :] - np.float32(self.background) * summaries[..., 2, :]


class Retrieved(NamedTuple):
    rows: np.ndarray  # [k], best first
    weights: np.ndarray  # [k], which sum to 1

    def meaning(self, embeddings: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """[E]: the expected embedding, at the size of the features."""
        return (self.weights @ embeddings[self.rows] - centre) * len(centre) ** 0.5


class Retriever:
    """Takes one video's spans in the order of their ends."""

    def __init__(self, counts: np.ndarray, order: Order, tuning: Tuning, k: int) -> None:
        """A phrase whose count [N] is 0 is never retrieved."""
        self.order, self.tuning, self.k = order, tuning, min(k, int(np.count_nonzero(counts)))
        self.frequencies = counts / counts.sum()
        self.excluded = np.where(counts > 0, 0, -np.inf)
        self.last, self.said = np.r_[np.zeros(len(counts)), 1], np.zeros(len(counts))

    def retrieve(self, cosines: np.ndarray, length: int) -> Retrieved:
        """From the cosines [N] of the next span's query to the keys, and its frames."""
        logits = self.tuning.sharpness * cosines + self.excluded
        (earlier, later), weights, log_lengths = self.order
        logits -= self.tuning.length * np.square(np.log(length) - log_lengths)
        if self.tuning.order:
            follows = np.bincount(later, self.last[earlier] * weights, len(cosines))
            prior = (follows + UNSEEN_ORDER * self.frequencies) * (1 - REPEAT_PENALTY * self.said)
            logits += self.tuning.order * np.log(prior + 1e-30)
        best = np.argpartition(-logits, self.k - 1)[: self.k]
        best = best[np.argsort(-logits[best], kind="stable")]
        weights = np.exp(logits[best] - logits[best[0]])
        weights /= weights.sum()
        self.last *= CARRIED
        self.last[best] += (1 - CARRIED) * weights
        self.said *= 0.97  # a long stream forgets
        self.said[best] = np.minimum(self.said[best] + weights, 1)
        return Retrieved(best, weights.astype(np.float32))
