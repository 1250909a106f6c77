"""Retrieval as a model stores it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aiem_jax.online.retrieval.ranking import Order, Tuning
from aiem_jax.online.retrieval.shortlist import SentenceMap
from aiem_jax.online.retrieval.topics import Topics
from aiem_jax.phrases.table import PhraseTable

# The names of its arrays in an export, in the order of `Retrieval.arrays`.
ARRAYS = (
    *("sentencemap_centre", "sentencemap_whiten", "sentencemap_text_centre", "sentencemap_to_keys"),
    *("order_pairs", "order_weights", "order_log_lengths"),
    *("topics_background", "topics_centre", "topics_whiten", "topics_keys", "topics_meanings"),
    "topic_basis",
)


class Retrieval(NamedTuple):
    table: PhraseTable
    quotes: bool  # whether the table holds the training sentences, which may be said as they are
    tuning: Tuning
    map: SentenceMap
    order: Order
    topics: Topics
    topic_basis: np.ndarray  # [E, Q]

    def arrays(self) -> list[np.ndarray]:
        return [*self.map, *self.order, *self.topics, self.topic_basis]

    @classmethod
    def of(
        cls, table: PhraseTable, quotes: bool, tuning: Tuning, arrays: Sequence[np.ndarray]
    ) -> "Retrieval":
        groups = SentenceMap(*arrays[:4]), Order(*arrays[4:7]), Topics(*arrays[7:12])
        return cls(table, quotes, tuning, *groups, arrays[12])

    def with_table(self, table: PhraseTable) -> "Retrieval":
        """Nothing is known of the order of other phrases, and they are not said as they are."""
        order = Order.fit([], np.zeros(0), len(table.phrases))
        return self._replace(table=table, quotes=False, order=order)
