"""Turns a model's own score into the chance that the event is right (Platt scaling).

An event is right if it finds a true event, as the table of labels counts that, and says the same.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np

from aiem_jax.events import Event
from aiem_jax.metrics.labels import label_of, labels_repeat
from aiem_jax.metrics.matching import FOUND_ABOVE, overlaps, partners
from aiem_jax.metrics.tokenizer import tokenize
from aiem_jax.metrics.videos import Captions
from aiem_jax.settings import Decode, Settings

SHARED_WORDS = 0.4  # the F1 of their distinct words at which two free sentences say the same
SLOPES, SHIFTS = (2 ** np.linspace(-3, 3, 25)).round(2), np.linspace(-10, 10, 201).round(1)
# Standard deviations of the prior, which keeps a few events from moving the scores far.
LOG_SLOPE_SPREAD, SHIFT_SPREAD = 0.7, 1.5


def rescored(event: Event, decode: Decode) -> Event:
    if (decode.score_slope, decode.score_shift) == (1, 0):
        return event
    logit = decode.score_slope * _logit(event.score) + decode.score_shift
    return dataclasses.replace(event, score=(1 + math.tanh(logit / 2)) / 2)


def fit_scores(
    settings: Settings, predictions: Captions, references: Sequence[Captions]
) -> dict[str, float]:
    """The likeliest slope and shift for events that are not yet `rescored`, unless they are set."""
    outcomes = [(round(_logit(e.score), 1), right) for e, right in judged(predictions, references)]
    distinct, counts = np.unique(np.reshape(outcomes, (-1, 2)), axis=0, return_counts=True)
    flat, grid = settings.flat(), {"decode.score_slope": SLOPES, "decode.score_shift": SHIFTS}
    slopes, shifts = np.meshgrid(
        *([flat[key]] if key in settings.explicit else own for key, own in grid.items())
    )
    logits = slopes[..., None] * distinct[:, 0] + shifts[..., None]
    loss = (np.logaddexp(0, logits) - logits * distinct[:, 1]) @ counts
    loss += ((np.log(slopes) / LOG_SLOPE_SPREAD) ** 2 + (shifts / SHIFT_SPREAD) ** 2) / 2
    best = zip(grid, (float(own.flat[loss.argmin()]) for own in (slopes, shifts)), strict=True)
    return {key: value for key, value in best if key not in settings.explicit}


def judged(predictions: Captions, references: Sequence[Captions]) -> Iterator[tuple[Event, bool]]:
    """Each event and whether it is right, once for each set of references that has its video."""
    same = _same_label if labels_repeat({}, references) else share_words
    for videos in references:
        for name, true in videos.items():
            events = predictions.get(name, ())
            found = overlaps(events, true, name)
            alike = [c for c in found.cells if same(true[c[0]].sentence, events[c[1]].sentence)]
            pairs = partners(dataclasses.replace(found, cells=alike), FOUND_ABOVE)
            right = {number for number, _ in pairs.values()}
            yield from ((event, number in right) for number, event in enumerate(events))


def share_words(first: str, second: str) -> bool:
    ours, theirs = (set(tokenize(sentence).split()) for sentence in (first, second))
    return 2 * len(ours & theirs) >= SHARED_WORDS * (len(ours) + len(theirs))


def _same_label(first: str, second: str) -> bool:
    return label_of(first) == label_of(second)


def _logit(chance: float) -> float:
    chance = min(max(chance, 1e-4), 1 - 1e-4)
    return math.log(chance / (1 - chance))
