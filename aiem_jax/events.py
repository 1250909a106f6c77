"""Timed sentences, their overlap, and non-maximum suppression."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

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


def spans_of(events: Iterable[Event]) -> NDArray[np.float64]:
    """[events, 2]: start and end."""
    return np.array([(event.start, event.end) for event in events], np.float64).reshape(-1, 2)


def tiou(first: ArrayLike, second: ArrayLike) -> NDArray[np.float64]:
    """Temporal intersection over union of spans [N, 2] and [M, 2], as [N, M].

    This is the ActivityNet evaluator's formula. Empty and reversed spans overlap nothing.
    """
    a = np.asarray(first, np.float64).reshape(-1, 1, 2)
    b = np.asarray(second, np.float64).reshape(1, -1, 2)
    overlap = np.minimum(a[..., 1], b[..., 1]) - np.maximum(a[..., 0], b[..., 0])
    hull = np.maximum(a[..., 1], b[..., 1]) - np.minimum(a[..., 0], b[..., 0])
    lengths = a[..., 1] - a[..., 0] + b[..., 1] - b[..., 0]
    union = np.minimum(hull, lengths) + 1e-8
    return np.divide(overlap, union, out=np.zeros_like(overlap), where=overlap > 0)


def suppress(
    candidates: Iterable[Event], threshold: float, given_out: Sequence[Event] = ()
) -> list[Event]:
    """The candidates that overlap no earlier one, and nothing given out, above the threshold."""
    kept: list[Event] = []
    for event in candidates:
        if not (tiou(spans_of([event]), spans_of([*given_out, *kept])) > threshold).any():
            kept.append(event)
    return kept
