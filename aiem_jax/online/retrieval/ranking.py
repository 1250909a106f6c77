"""Ranks a span's shortlist again on the host, by its length and by the sentences before it.

A linear map predicts a span's features from a sentence's embedding. A sentence's fit is their
cosine to the real features, after whitening. The usual order and duration of each sentence's events
count too, as far as cross-validation shows that they help. In training, each video uses a map that
was fitted without that video. Otherwise the networks would learn to trust retrieval too much.
"""

# Shapes: N sentences or phrases, and E for a text embedding.

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from aiem_jax.online.retrieval.shortlist import Shortlist
from aiem_jax.online.settings import OnlineSettings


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

    def features(self, summaries: np.ndarray) -> np.ndarray:
        """What a span is searched by: [..., 3, P] -> [..., P]."""
        return summaries[..., 0, :] - np.float32(self.background) * summaries[..., 2, :]


class Retrieved(NamedTuple):
    rows: np.ndarray  # [k] of the table, best first
    weights: np.ndarray  # [k], which sum to 1

    def fused(self, embeddings: np.ndarray, centre: np.ndarray, count: int) -> np.ndarray:
        """[E]: the weighted mean embedding of the first `count`, with entries of about 1."""
        if not count:
            return np.zeros_like(centre)
        weights = self.weights[:count] / self.weights[:count].sum()
        return (weights @ embeddings[self.rows[:count]] - centre) * len(centre) ** 0.5


class Ranker:
    """Takes one video's spans in the order of their ends."""

    def __init__(
        self, counts: np.ndarray, order: Order, tuning: Tuning, settings: OnlineSettings
    ) -> None:
        """`counts` [N] are how often training said each sentence. Those of 0 are not allowed."""
        self.order, self.tuning, self.keys = order, tuning, settings.ranking
        self.k = min(settings.retrieval.k, int(np.count_nonzero(counts)))
        self.frequencies = counts / counts.sum()
        self.last = np.r_[np.zeros(len(counts)), 1]  # the belief about the last event's sentence
        self.said = np.zeros(len(counts))

    def rank(self, shortlist: Shortlist, length: int) -> Retrieved:
        """For the next span, which lasts `length` frames."""
        (cosines, rows), keys, order = shortlist, self.keys, self.order
        logits = self.tuning.sharpness * cosines.astype(np.float64)
        logits -= self.tuning.length * np.square(np.log(length) - order.log_lengths[rows])
        if self.tuning.order:
            earlier, later = order.pairs
            follows = np.bincount(later, self.last[earlier] * order.weights, len(self.said))
            prior = follows[rows] + keys.frequency * self.frequencies[rows]
            prior *= 1 - keys.repeat_penalty * self.said[rows]
            logits += self.tuning.order * np.log(prior + 1e-30)
        places = np.argsort(-logits, kind="stable")[: self.k]
        best, weights = rows[places], np.exp(logits[places] - logits[places[0]])
        weights /= weights.sum()
        self.last *= keys.carried
        self.last[best] += (1 - keys.carried) * weights
        self.said *= 1 - keys.forgetting
        self.said[best] = np.minimum(self.said[best] + weights, 1)
        return Retrieved(best, weights.astype(np.float32))
