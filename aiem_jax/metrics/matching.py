"""Which predictions meet which references: the challenge's pairs, and SODA's ordered matching."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from aiem_jax.errors import AiemError
from aiem_jax.events import Event, spans_of
from aiem_jax.metrics.meteor import Pair
from aiem_jax.metrics.protocols import THRESHOLDS
from aiem_jax.metrics.spans import Cell, best_ordered_total, overlapping
from aiem_jax.metrics.tokenizer import tokenize_lines

MOST_OVERLAPS = 1_000_000  # overlapping pairs of a prediction and a reference in one video
FOUND_ABOVE = min(THRESHOLDS)  # the tIoU above which a prediction has found a true event


@dataclass(frozen=True)
class Overlaps:
    """One video's predictions and one set of its references."""

    predictions: Sequence[Event]
    references: Sequence[Event]
    cells: Sequence[Cell]  # reference, prediction, and a tIoU above 0

    def of_first(self, count: int | None) -> "Overlaps":
        """With only the first `count` predictions."""
        kept = self.predictions[:count]
        return Overlaps(kept, self.references, [cell for cell in self.cells if cell[1] < len(kept)])

    def best_first(self) -> list[Cell]:
        return sorted(self.cells, key=lambda cell: -cell[2])


def overlaps(predictions: Sequence[Event], references: Sequence[Event], video: str) -> Overlaps:
    try:
        rows, columns, tious = overlapping(
            spans_of(references), spans_of(predictions), MOST_OVERLAPS
        )
    except AiemError as error:
        raise AiemError(f"video {video}: {error}") from None
    cells = list(zip(rows.tolist(), columns.tolist(), tious.tolist(), strict=True))
    return Overlaps(predictions, references, cells)


def partners(found: Overlaps, above: float) -> dict[int, tuple[int, float]]:
    """Reference -> its prediction and their tIoU: one to one, since true events may overlap."""
    pairs: dict[int, tuple[int, float]] = {}
    taken = set()
    for reference, prediction, overlap in found.best_first():
        if overlap > above and reference not in pairs and prediction not in taken:
            pairs[reference] = prediction, overlap
            taken.add(prediction)
    return pairs


def caption_pairs(sets: Sequence[Overlaps], threshold: float, garbage: str) -> list[Pair]:
    """Each prediction with every reference that reaches the threshold, or else with garbage."""
    predictions = sets[0].predictions
    met: list[list[str]] = [[] for _ in predictions]
    for found in sets:
        for reference, prediction, overlap in found.cells:
            if overlap >= threshold:
                met[prediction].append(found.references[reference].sentence)
    hypotheses, references = [], []
    for event, sentences in zip(predictions, met, strict=True):
        for sentence in sentences or [garbage]:
            hypotheses.append(event.sentence)
            references.append(sentence)
    return list(zip(tokenize_lines(hypotheses), tokenize_lines(references), strict=True))


def detection(sets: Sequence[Overlaps], threshold: float) -> tuple[float, float]:
    """Precision and recall, each from the reference set that is kindest to it."""
    precision = recall = 0.0
    for found in sets:
        if hits := [(r, p) for r, p, overlap in found.cells if overlap > threshold]:
            precision = max(precision, len({p for _, p in hits}) / len(found.predictions))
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
        weighted = (
            (row, column, overlap * meteor[pair])
            for (row, column, overlap), pair in zip(self._cells, self.pairs, strict=True)
        )
        return 2 * best_ordered_total(weighted) / sum(self._shape)


def _in_start_order(events: Sequence[Event]) -> tuple[list[int], list[str]]:
    """Each event's rank, and the tokenised sentences by rank."""
    order = np.argsort([event.start for event in events], kind="stable")
    return np.argsort(order).tolist(), tokenize_lines([events[n].sentence for n in order])
