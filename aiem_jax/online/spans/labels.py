"""The closed list of labels that training events may have, and how they follow each other.

Label 0 is "nothing happens", and label n is sentence n - 1.
"""

import collections
import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from aiem_jax.data.splits import Item
from aiem_jax.events import Event, spans_of
from aiem_jax.metrics.labels import label_of
from aiem_jax.text.vocabulary import one_line

REPEATED_SHARE = 0.8  # of the events, whose sentence another video must have too
UNSEEN_CHANGE = 0.05  # counts for a change of label that training never shows


@dataclass(frozen=True, eq=False)
class Labels:
    sentences: tuple[str, ...]
    transitions: np.ndarray  # [C, C]: the chance of a frame's label, given that of the one before

    @classmethod
    def fit(cls, items: Sequence[Item], middles: Iterable[np.ndarray], most: int) -> Self | None:
        """`middles` are each video's frames' times. None unless the sentences are a closed list."""
        videos, spellings = collections.defaultdict(set), collections.defaultdict(list)
        for item in items:
            for event in item.events:
                videos[label_of(event.sentence)].add(item.id)
                spellings[label_of(event.sentence)].append(one_line(event.sentence))
        repeated = sum(len(spellings[label]) for label in videos if len(videos[label]) > 1)
        if len(videos) > most or repeated < REPEATED_SHARE * sum(map(len, spellings.values())):
            return None
        sentences = sorted(
            collections.Counter(own).most_common()[0][0] for own in spellings.values()
        )
        counts = np.full((len(sentences) + 1,) * 2, UNSEEN_CHANGE)
        labels = cls(tuple(sentences), counts)
        for item, times in zip(items, middles, strict=True):
            named = labels.of_frames(item.events, times)
            np.add.at(counts, (named[:-1], named[1:]), 1)
        return cls(labels.sentences, (counts / counts.sum(1, keepdims=True)).astype(np.float32))

    @functools.cached_property
    def _numbers(self) -> dict[str, int]:
        return {label_of(sentence): number for number, sentence in enumerate(self.sentences, 1)}

    def of_events(self, events: Iterable[Event]) -> np.ndarray:
        """int [events], with 0 for a sentence that is not in the list."""
        return np.array([self._numbers.get(label_of(event.sentence), 0) for event in events], int)

    def of_frames(self, events: Sequence[Event], times: np.ndarray) -> np.ndarray:
        """int32 [frames], from their rising times. Of overlapping events, the shortest counts."""
        named, spans, numbers = (
            np.zeros(len(times), np.int32),
            spans_of(events),
            self.of_events(events),
        )
        for event in np.argsort(spans[:, 0] - spans[:, 1], kind="stable"):
            first, after = np.searchsorted(times, spans[event])
            named[first:after] = numbers[event]
        return named
