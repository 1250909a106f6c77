"""The retrieved phrases that are shown with an event."""

import collections
import dataclasses
from collections.abc import Iterable

import numpy as np

from aiem_jax.events import Event
from aiem_jax.phrases.table import PhraseTable

SHOWN = 5
REMEMBERED = 256  # segments; older ones matter little to a new event


class ShownPhrases:
    """Votes over the whole event, since its last segment alone often shows the next one."""

    def __init__(self, table: PhraseTable | None, seconds_a_segment: float) -> None:
        self.table, self.seconds, self.segments = table, seconds_a_segment, 0
        self.retrieved: collections.deque[np.ndarray] = collections.deque(maxlen=REMEMBERED)

    def add(self, retrieved: Iterable[np.ndarray]) -> None:
        """The next segments' rows of the table, best first."""
        for rows in retrieved:
            self.retrieved.append(rows[rows >= 0])
            self.segments += 1

    def attach(self, event: Event) -> Event:
        votes: dict[int, float] = collections.defaultdict(float)
        for segment, rows in enumerate(self.retrieved, self.segments - len(self.retrieved)):
            start, end = segment * self.seconds, (segment + 1) * self.seconds
            overlap = min(event.end, end) - max(event.start, start)
            for rank, row in enumerate(rows.tolist() if overlap > 0 else [], 1):
                votes[row] += overlap / rank
        best = sorted(votes, key=votes.__getitem__, reverse=True)[:SHOWN]
        texts = tuple(self.table.phrases[row].text for row in best if self.table)
        return dataclasses.replace(event, phrases=texts)
