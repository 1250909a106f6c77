"""The values of a span model's keys that follow from its training events."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from aiem_jax.data.splits import Item
from aiem_jax.systems import fitting
from aiem_jax.systems.spans.settings import SpansSettings

LOOKAHEAD = 4  # frames
SHORTEST_WINDOW = 16  # frames


def fitted(settings: SpansSettings, items: Sequence[Item]) -> dict[str, Any]:
    step, lengths = fitting.frame_seconds(settings, items), fitting.event_lengths(items)
    values: dict[str, Any] = {}
    size = settings.time.frames_per_segment
    if step != settings.time.frame_seconds:
        size = max(1, round(settings.time.segment_seconds / step)) if step < 1 else 1
        values = {"time.segment_seconds": size * step, "time.frames_per_segment": size}
    most = max(settings.spans.delay_seconds, step, (size - 1) * step)
    values["spans.delay_seconds"] = min(most, (LOOKAHEAD + size - 1) * step)

    window = settings.time.window_frames
    if settings.time.fit_window and "time.window" not in settings.explicit:
        longest = 1.1 * np.quantile(lengths, 0.98) / step
        window = math.ceil(np.clip(longest, SHORTEST_WINDOW, fitting.LONGEST_WINDOW))
        values["time.window"] = math.ceil(window / size)
        if (horizon := 2 * (window + size) * step) > settings.time.horizon_seconds:
            values["time.horizon_seconds"] = horizon
    if settings.time.fit_window:  # a crop that is longer than most videos would be mostly padding
        usual = np.quantile([item.entry.duration for item in items], 0.75) / step + LOOKAHEAD
        crop = max(min(max(1.7 * window, 48), usual), window + LOOKAHEAD)
        values["time.segments"] = min(math.ceil(crop / size), 1024)
    values["train.steps"] = int(np.clip(round(20 * math.sqrt(len(lengths)), -2), 300, 10_000))
    return values
