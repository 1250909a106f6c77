"""Which predictions meet which references: the challenge's pairs, and SODA's ordered matching."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from aiem_jax.errors import AiemError
from aiem_jax.events import Event, spans_of, tiou
from aiem_jax.metrics.meteor import Pair
from aiem_jax.metrics.protocols import MOST_PAIRED_PREDICTIONS
from aiem_jax.metrics.tokenizer import tokenize_lines

MOST_OVERLAPS = 1_000_000  # between one video's predictions and one set of its references
_BLOCK = 64  # references at a time, so that long videos need no full matrix


@dataclass(frozen=True)
class Overlaps:
    """One video's predictions and one set of its references."""

    predictions: Sequence[Event]
    references: Sequence[Event]
    cells: Sequence[tuple[int, int, float]]  # reference, prediction, and a tIoU above 0


def overlaps(predictions: Sequence[Event], references: Sequence[Event], video: str) -> Overlaps:
    predicted, annotated = spans_of(predictions), spans_of(references)
    cells: list[tuple[int, int, float]] = []
    for first in range(0, len(references), _BLOCK):
        block = tiou(annotated[first : first + _BLOCK], predicted)
        rows, columns = np.nonzero(block)
        values = block[rows, columns].tolist()
        cells += zip((rows + first).tolist(), columns.tolist(), values, strict=True)
        if len(cells) > MOST_OVERLAPS:
            raise AiemError(f"video {video}: more than {MOST_OVERLAPS:,} pairs of events overlap")
    return Overlaps(predictions, references, cells)


def caption_pairs(sets: Sequence[Overlaps], threshold: float, garbage: str) -> list[Pair]:
    """Each prediction with every reference that reaches the threshold, or else with garbage."""
    predictions = sets[0].predictions[:MOST_PAIRED_PREDICTIONS]
    partners: list[list[str]] = [[] for _ in predictions]
    for found in sets:
        for reference, prediction, overlap in found.cells:
            if overlap >= threshold and prediction < len(predictions):
                partners[prediction].append(found.references[reference].sentence)
    hypotheses, references = [], []
    for event, sentences in zip(predictions, partners, strict=True):
        for sentence in sentences or [garbage]:
            hypotheses.append(event.sentence)
            references.append(sentence)
    return list(zip(tokenize_lines(hypotheses), tokenize_lines(references), strict=True))


def detection(sets: Sequence[Overlaps], threshold: float) -> tuple[float, float]:
    """Precision and recall, each from the reference set that is kindest to it."""
    precision = recall = 0.0
    for found in sets:
        count = min(len(found.predictions), MOST_PAIRED_PREDICTIONS)
        if hits := [(r, p) for r, p, overlap in found.cells if overlap > threshold and p < count]:
            precision = max(precision, len({p for _, p in hits}) / count)
            recall = max(recall, len({r for r, _ in hits}) / len(found.references))
    return precision, recall


class Story:
    """SODA's view of the overlaps: both sides in order of their start times."""

    def __init__(self, found: Overlaps) -> None:
        rows, references = _in_start_order(found.references)
        columns, predictions = _in_start_order(found.predictions)
        self._shape = len(references), len(predictions)
        self._cells = sorted((rows[r], columns[p], overlap) for r, p, overlap in found.cells)
        # The reference is METEOR's hypothesis, as in all published figures.
        self.pairs = [(references[row], predictions[column]) for row, column, _ in self._cells]

    def f_measure(self, meteor: Mapping[Pair, float]) -> float:
        """Of the best one-to-one matching that keeps both orders, by tIoU times METEOR."""
        rows: dict[int, dict[int, float]] = {}
        for (row, column, overlap), pair in zip(self._cells, self.pairs, strict=True):
            rows.setdefault(row, {})[column] = overlap * meteor[pair]
        best = np.zeros(self._shape[1] + 1)  # [n]: the total so far, with the first n predictions
        for weights in rows.values():
            taken = np.array(list(weights))
            best[taken + 1] = np.maximum(best[taken + 1], best[taken] + list(weights.values()))
            np.maximum.accumulate(best, out=best)
        return 2 * float(best[-1]) / sum(self._shape)


def _in_start_order(events: Sequence[Event]) -> tuple[list[int], list[str]]:
    """Each event's rank, and the tokenised sentences by rank."""
    order = np.argsort([event.start for event in events], kind="stable")
    return np.argsort(order).tolist(), tokenize_lines([events[n].sentence for n in order])
