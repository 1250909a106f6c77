"""Sets a model's operating point: how much it says, and how much its events may overlap.

Validation picks the values of `decode.*` that time the events best. Among thresholds that score
within about 1.5% of the best, it prefers those that give the fewest events. The result may lie
between the thresholds that were tried, so a small change of the weights moves it only a little.
On cooking, noise of bfloat16's size in `small`'s weights moved SODA_c, CIDEr and F1 by under 0.4%.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from aiem_jax.events import Event, spans_of
from aiem_jax.metrics.protocols import THRESHOLDS
from aiem_jax.metrics.spans import best_ordered_total, overlapping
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
    true, found = (spans[np.argsort(spans[:, 0], kind="stable")] for spans in (true, found))
    rows, columns, overlaps = overlapping(true, found)
    recall, precision = _matched(len(true), rows, overlaps), _matched(len(found), columns, overlaps)
    f1 = 2 * precision * recall / max(precision + recall, 1e-9)
    best = best_ordered_total(zip(rows.tolist(), columns.tolist(), overlaps.tolist(), strict=True))
    return (2 * f1 + 2 * best / (len(true) + len(found))) / 3


def timing_against(found: np.ndarray, true: Sequence[Event]) -> float:
    return timing(found, spans_of(true))


def _matched(count: int, indices: np.ndarray, overlaps: np.ndarray) -> float:
    """The share of `count` spans with an overlap above a threshold, as a mean over thresholds."""
    best = np.zeros(count)
    np.maximum.at(best, indices, overlaps)
    return float((best[:, None] > THRESHOLDS).mean())


def calibrate(
    settings: Settings,
    choices: Mapping[str, Sequence[Any]],
    spans_at: SpansAt,
    references: Sequence[Mapping[str, Sequence[Event]]],
    measure: Callable[[np.ndarray, Sequence[Event]], float] = timing_against,
) -> dict[str, Any]:
    """The best of the `choices` for each key that the user has not set. All hosts must call it.

    The first key says how much is said, and its choices go from the least to the most. A few
    validation videos make a ragged curve, so a value's neighbours count too. Of values that time
    events about equally well, the one that says least wins: doubtful spans get the worst words.
    The other keys are tried one after another.
    """
    flat = settings.flat()
    grid = {key: [flat[key]] if key in settings.explicit else choices[key] for key in choices}
    (first, amounts), *others = grid.items()

    def total(point: Mapping[str, Any]) -> float:
        return sum(
            measure(spans, videos[name])
            for name, spans in spans_at(settings.fit(point)).items()
            for videos in references
            if name in videos
        )

    def curve(rest: Mapping[str, Any]) -> np.ndarray:
        totals = np.sum(hosts.gather([total({first: own, **rest}) for own in amounts]), 0)
        return np.convolve(np.pad(totals, 1, "edge"), [1, 3, 1], "valid")

    best = {key: values[0] for key, values in others}
    scores = curve(best)
    for key, value in ((key, value) for key, values in others for value in values[1:]):
        if (tried := curve(best | {key: value})).max() > scores.max():
            best, scores = best | {key: value}, tried
    best = {first: _first_good(amounts, scores), **best}
    return {key: value for key, value in best.items() if key not in settings.explicit}


def _first_good(amounts: Sequence[Any], scores: np.ndarray) -> Any:
    """The first amount whose score is near the best. Floats are mixed, so that none is a cliff."""
    shortfalls = 1 - scores / scores.max() if scores.any() else scores
    if not isinstance(amounts[0], float):
        return amounts[int(np.argmax(shortfalls <= TOLERANCE))]
    passes = np.clip(1 - shortfalls / (2 * TOLERANCE), 0, 1)  # a chance, which is 1 for the best
    none_before = np.cumprod([1, *(1 - passes[:-1])])
    return round(float((passes * none_before) @ amounts), 3)
