"""Finds the sentences that explain a span's features best, by a top-k on the device.

A span's features are taken to be a linear function of its sentence's embedding, plus noise. Where
that noise is whitened, a cosine says how well a sentence explains a span. Shapes: N sentences, P
features, and E for a text embedding.
"""

from typing import NamedTuple

import jax
import numpy as np

from aiem_jax.backbones.towers import unit
from aiem_jax.nn.sharding import to_device
from aiem_jax.phrases.retrieval import compiled_top_k

QUERIES_AT_ONCE = 64


class SentenceMap(NamedTuple):
    centre: np.ndarray  # [P]
    whiten: np.ndarray  # [P, P]
    text_centre: np.ndarray  # [E]
    to_keys: np.ndarray  # [E, P]

    @classmethod
    def fit(
        cls, features: np.ndarray, embeddings: np.ndarray, ridge: float, shrinkage: float
    ) -> "SentenceMap":
        """From events' features [events, P] and their sentences' embeddings [events, E]."""
        centre, text_centre = features.mean(0), embeddings.mean(0)
        x, y = features - centre, embeddings - text_centre
        to_features = np.linalg.solve(y.T @ y + ridge * np.eye(y.shape[1], dtype=y.dtype), y.T @ x)
        noise = x - y @ to_features
        variances, directions = np.linalg.eigh(noise.T @ noise / len(noise))
        whiten = directions / np.sqrt(variances.clip(0) + shrinkage * variances.mean() + 1e-6)
        return cls(centre, whiten, text_centre, to_features @ whiten)

    def keys(self, embeddings: np.ndarray) -> np.ndarray:
        return unit((embeddings - self.text_centre) @ self.to_keys)

    def queries(self, features: np.ndarray) -> np.ndarray:
        return (features - self.centre) @ self.whiten


class Shortlist(NamedTuple):
    """Of one span, best first."""

    cosines: np.ndarray  # minus infinity for a sentence that is not allowed
    rows: np.ndarray  # of the table


class SentenceIndex:
    """A table's keys, which stay on the device."""

    def __init__(self, map: SentenceMap, embeddings: np.ndarray, allowed: np.ndarray) -> None:
        self.map = map
        self.keys, self.allowed = to_device((map.keys(embeddings), allowed))

    def search(self, features: np.ndarray, k: int) -> list[Shortlist]:
        """The k best sentences for each span's features [spans, P]."""
        queries, found = self.map.queries(features), list[Shortlist]()
        size = 1 if len(queries) == 1 else QUERIES_AT_ONCE  # so that two shapes are compiled
        for first in range(0, len(queries), size):
            block = np.resize(queries[first : first + size], (size, queries.shape[1]))
            found += map(
                Shortlist, *jax.device_get(compiled_top_k(block, self.keys, k, self.allowed))
            )
        return found[: len(queries)]
