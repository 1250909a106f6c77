"""Timed sentences, their overlap, and non-maximum suppression."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True, slots=True)
class Event:
    """A sentence and the seconds that it covers."""

    start: float
    end: float
    sentence: str
    score: float = 1.0
    phrases: tuple[str, ...] = field(default=(), compare=False, repr=False)  # retrieved, best first
    # For a live source: the date and time of `start`, with this machine's time zone.
    wall_clock: datetime | None = field(default=None, compare=False, repr=False)
    # The second of the video that a live model had reached when it gave the event out.
    given_at: float | None = field(default=None, compare=False, repr=False)


def spans_of(events: Iterable[Event]) -> NDArray[np.float64]:
    """[events, 2]: start and end."""
    return np.array([(event.start, event.end) for event in events], np.float64).reshape(-1, 2)


def by_end(event: Event) -> tuple[float, float]:
    """A sort key, for the order in which a live model gives events out."""
    return event.end, event.start


def tiou(first: ArrayLike, second: ArrayLike) -> NDArray[np.float64]:
    """Temporal intersection over union of spans [N, 2] and [M, 2], as [N, M]."""
    a = np.asarray(first, np.float64).reshape(-1, 1, 2)
    b = np.asarray(second, np.float64).reshape(1, -1, 2)
    return paired_tiou(a, b)


def paired_tiou(a: NDArray[np.float64], b: NDArray[np.float64]) -> NDArray[np.float64]:
    """The tIoU of each span of [..., 2] with the one in the same place of the other.

    This is the ActivityNet evaluator's formula. Empty and reversed spans overlap nothing.
    """
    overlap = np.minimum(a[..., 1], b[..., 1]) - np.maximum(a[..., 0], b[..., 0])
    hull = np.maximum(a[..., 1], b[..., 1]) - np.minimum(a[..., 0], b[..., 0])
    lengths = a[..., 1] - a[..., 0] + b[..., 1] - b[..., 0]
    union = np.minimum(hull, lengths) + 1e-8
    return np.divide(overlap, union, out=np.zeros_like(union), where=overlap > 0)


def nms(spans: NDArray[np.float64], threshold: float, most: int | None = None) -> list[int]:
    """Of spans [N, 2], best first: the indices of those that overlap no better kept one by more."""
    kept: list[int] = []
    left = np.arange(len(spans))
    while len(left) and len(kept) != most:
        kept.append(int(left[0]))
        left = left[1:][tiou(spans[left[0]], spans[left[1:]])[0] <= threshold]
    return kept


def suppress(
    candidates: Iterable[Event], threshold: float, given_out: Sequence[Event] = ()
) -> list[Event]:
    """The candidates that overlap no earlier one, and nothing given out, above the threshold."""
    events = list(candidates)
    spans = spans_of(events)
    free = np.flatnonzero((tiou(spans, spans_of(given_out)) <= threshold).all(1))
    return [events[index] for index in free[nms(spans[free], threshold)]]
