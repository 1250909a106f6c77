"""Sets a model's operating point: how much it says, and how much its events may overlap."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from aiem_jax.events import Event, spans_of, tiou
from aiem_jax.metrics.protocols import THRESHOLDS
from aiem_jax.platform import hosts
from aiem_jax.settings import Settings

# From the settings to try to the spans [N, 2] of each of this host's videos.
SpansAt = Callable[[Settings], Mapping[str, np.ndarray]]
TOLERANCE = 0.015


def timing(found: np.ndarray, true: np.ndarray) -> float:
    """How well spans [N, 2] match the true ones, from 0 to 1, whatever their words.

    F1 alone does not mind an event being said twice, and SODA's matching alone hardly minds
    loose times, so this is a mean of both.
    """
    if not len(found) or not len(true):
        return float(len(found) == len(true))
    overlaps = tiou(*(spans[np.argsort(spans[:, 0], kind="stable")] for spans in (true, found)))
    precision, recall = ((overlaps.max(n)[:, None] > THRESHOLDS).mean() for n in (0, 1))
    best = np.zeros(len(found) + 1)
    for row in overlaps:
        best[1:] = np.maximum(best[1:], best[:-1] + row)
        np.maximum.accumulate(best, out=best)
    f1 = 2 * precision * recall / max(precision + recall, 1e-9)
    return float(2 * f1 + 2 * best[-1] / sum(overlaps.shape)) / 3


def calibrate(
    settings: Settings,
    choices: Mapping[str, Sequence[Any]],
    spans_at: SpansAt,
    references: Sequence[Mapping[str, Sequence[Event]]],
) -> dict[str, Any]:
    """The best of the `choices` for each key that the user has not set. All hosts must call it.

    The first key says how much is said, and its choices go from the least to the most. A few
    validation videos make a ragged curve, so a value's neighbours count too. Of values that time
    events about equally well, the one that says least wins: doubtful spans get the worst words.
    """
    flat = settings.flat()
    grid = {key: [flat[key]] if key in settings.explicit else choices[key] for key in choices}
    points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]

    def total(point: Mapping[str, Any]) -> float:
        return sum(
            timing(spans, spans_of(videos[name]))
            for name, spans in spans_at(settings.fit(point)).items()
            for videos in references
            if name in videos
        )

    totals = np.sum(hosts.gather([total(point) for point in points]), 0)
    curves = np.pad(totals.reshape(len(next(iter(grid.values()))), -1), [(1, 1), (0, 0)], "edge")
    smooth = curves[:-2] + 3 * curves[1:-1] + curves[2:]
    row = int(np.argmax(smooth.max(1) >= (1 - TOLERANCE) * smooth.max()))
    best = points[row * smooth.shape[1] + int(smooth[row].argmax())]
    return {key: value for key, value in best.items() if key not in settings.explicit}
