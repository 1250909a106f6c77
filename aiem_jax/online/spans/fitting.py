"""The values of a span model's keys that follow from its training events.

- The span model's window covers 98% of the events, in at most 128 frames. It grows to 512 frames
  for a label whose events are usually longer.
- The model waits for four frames, and then to the end of a *segment*, the group of frames that it
  reads at once. That delay is capped at 8 s, or at one frame's interval if that is longer.
- The batch grows until it divides among the devices. The learning rate grows with the square root
  of the batch.
- The model sees 160 x sqrt(number of events) examples, in 300 to 10,000 steps.
"""

import collections
import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from aiem_jax.data.splits import Item
from aiem_jax.errors import AiemError
from aiem_jax.online import fitting
from aiem_jax.online.settings import OnlineSettings, Spans
from aiem_jax.settings import Time

# These count frames.
USUAL_LOOKAHEAD, MOST_LOOKAHEAD = 4, 32
SHORTEST_WINDOW, RARE_KINDS_WINDOW = 16, 512
FEWEST_STEPS, MOST_STEPS = 300, 10_000
log = logging.getLogger(__name__)


def fitted(settings: OnlineSettings, items: Sequence[Item]) -> dict[str, Any]:
    lengths, longest_kind = fitting.event_lengths(items), 1.1 * _longest_kind(items)
    values = _rate(settings, items, longest_kind)
    settings = settings.fit(values)
    step, size = settings.time.frame_seconds, settings.time.frames_per_segment
    if settings.lookahead > MOST_LOOKAHEAD:
        raise AiemError(
            f"spans.delay_seconds is {settings.spans.delay_seconds:g}, and at a frame every "
            f"{step:g} s it can be at most {(MOST_LOOKAHEAD + size - 1) * step:g}"
        )

    window = settings.time.window_frames
    if settings.time.fit_window and "time.window" not in settings.explicit:
        usual = 1.1 * np.quantile(lengths, 0.98) / step
        window = math.ceil(np.clip(usual, SHORTEST_WINDOW, fitting.LONGEST_WINDOW))
        window = max(window, min(math.ceil(longest_kind / step), RARE_KINDS_WINDOW))
        values["time.window"] = math.ceil(window / size)
    if settings.time.fit_window:  # a crop that is longer than most videos would be mostly padding
        wait = max(settings.lookahead, USUAL_LOOKAHEAD)
        usual = np.quantile([item.entry.duration for item in items], 0.75) / step + wait
        crop = max(min(max(1.7 * window, 48), usual), window + wait)
        values["time.segments"] = min(math.ceil(crop / size), 1024)
    if longer := np.count_nonzero(lengths > (window + size) * step):
        log.info("%d events are longer than the longest span, %g s", longer, window * step)

    steps = settings.spans.crops * math.sqrt(len(lengths)) / settings.train.batch_size
    values["train.steps"] = int(np.clip(round(steps, -2), FEWEST_STEPS, MOST_STEPS))
    return values


def _rate(settings: OnlineSettings, items: Sequence[Item], longest_kind: float) -> dict[str, Any]:
    """The frames, the segments and the delay. What an earlier model had does not count."""
    values: dict[str, Any] = {}
    step, size = settings.time.frame_seconds, settings.time.frames_per_segment
    if not fitting.has_own_rate(settings):
        step = fitting.frame_seconds(settings, items)
        while longest_kind > RARE_KINDS_WINDOW * step and step < fitting.LONGEST_FRAME:
            step *= 2
        size = round(Time.segment_seconds / step) if step < 1 else 1
        values = {"time.segment_seconds": size * step, "time.frames_per_segment": size}
    most = max(Spans.delay_seconds, step, (size - 1) * step)
    return values | {"spans.delay_seconds": min(most, (USUAL_LOOKAHEAD + size - 1) * step)}


def _longest_kind(items: Sequence[Item]) -> float:
    """The largest median length, in seconds, of the events that share a sentence."""
    lengths = collections.defaultdict(set)
    for item in items:
        for event in item.events:
            lengths[event.sentence].add((event.end - event.start, item.id, event.start))
    repeated = ([length for length, *_ in own] for own in lengths.values() if len(own) > 1)
    return float(max(map(np.median, repeated), default=0))
