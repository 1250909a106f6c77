"""Fits a stream's frame rate, window and steps to the training events.

A live model's frame rate gives the median event about 16 frames, at 0.5 to 4 frames a second.
Coarse feature files and very long events get a lower rate. A live AIEM model's window grows up to
sixfold, to cover 95% of the events.
"""

import math
from collections.abc import Sequence

import numpy as np

from aiem_jax.data.splits import Item
from aiem_jax.settings import Settings

LONGEST_FRAME = 512  # seconds
SPOKEN_FRAMES = 4  # the fewest of the median event, where there is only speech
LONGEST_WINDOW = 128  # frames; longer events get longer frames, so that a step costs no more


def event_lengths(items: Sequence[Item]) -> np.ndarray:
    return np.array([event.end - event.start for item in items for event in item.events])


def has_own_rate(settings: Settings) -> bool:
    return bool({"time.segment_seconds", "time.frames_per_segment"} & set(settings.explicit))


def frame_seconds(settings: Settings, items: Sequence[Item]) -> float:
    """A power of two, so that similar data sets share stored tokens. A user's rate stands."""
    if has_own_rate(settings):
        return settings.time.frame_seconds
    median, long = np.quantile(event_lengths(items), [0.5, 0.95]).clip(1e-3)
    # Over 2 frames a second is slow to encode, and under 0.5 leaves few frames to wait for.
    shortest = 0.25 if median < 2 else 0.5
    seconds = np.clip(2.0 ** round(math.log2(median / settings.time.frames_an_event)), shortest, 2)
    if rows := [item.entry.duration / max(item.entry.rows) for item in items if item.entry.rows]:
        seconds = max(seconds, 2.0 ** math.floor(math.log2(np.median(rows)) + 0.01))
    if not any(item.entry.files for item in items):  # speech alone, of which a second holds little
        seconds = np.clip(
            2.0 ** math.floor(math.log2(median / SPOKEN_FRAMES)), seconds, max(seconds, 2)
        )
    seconds = max(seconds, 2.0 ** math.ceil(math.log2(long / LONGEST_WINDOW)))
    return float(min(seconds, LONGEST_FRAME))
