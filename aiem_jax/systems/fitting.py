"""Fits a stream's frame rate, window and steps to the training events."""

import math
from collections.abc import Sequence

import numpy as np

from aiem_jax.data.splits import Item
from aiem_jax.settings import Settings

FRAMES_AN_EVENT = 16  # of the median one
LONGEST_WINDOW = 128  # frames; longer events get longer frames, so that a step costs no more


def event_lengths(items: Sequence[Item]) -> np.ndarray:
    return np.array([event.end - event.start for item in items for event in item.events])


def frame_seconds(settings: Settings, items: Sequence[Item]) -> float:
    """A power of two, so that similar data sets share stored tokens. A user's rate stands."""
    if {"time.segment_seconds", "time.frames_per_segment"} & set(settings.explicit):
        return settings.time.frame_seconds
    median, long = np.quantile(event_lengths(items), [0.5, 0.95]).clip(1e-3)
    # Over 2 frames a second is dear to encode, and under 0.5 leaves few frames to wait for.
    seconds = np.clip(2.0 ** round(math.log2(median / FRAMES_AN_EVENT)), 0.5 - (median < 2) / 4, 2)
    if rows := [item.entry.duration / max(item.entry.rows) for item in items if item.entry.rows]:
        seconds = max(seconds, 2.0 ** math.floor(math.log2(np.median(rows)) + 0.01))
    return float(min(512, max(seconds, 2.0 ** math.ceil(math.log2(long / LONGEST_WINDOW)))))
