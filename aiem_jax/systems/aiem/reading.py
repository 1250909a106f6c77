"""One pass of a trained model over one video: from each segment's beams to its events."""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import jax
import numpy as np

from aiem_jax.data.footage import Footage
from aiem_jax.decode.beam_search import IMPOSSIBLE, Beams
from aiem_jax.decode.grammar import Rules
from aiem_jax.events import Event, suppress
from aiem_jax.nn.sharding import to_device
from aiem_jax.systems.aiem.model import Clip
from aiem_jax.text.targets import read_events

if TYPE_CHECKING:
    from aiem_jax.systems.aiem.trained import TrainedModel

SHOWN_PHRASES = 5
REMEMBERED = 256  # events for NMS, and segments' phrases; older ones matter little to a new event


class Reading:
    """Takes so many segments at a time. What it keeps is bounded."""

    def __init__(self, model: TrainedModel, segments: int) -> None:
        self.model, self.segments = model, segments
        self.images = segments * model.settings.images_per_segment
        in_parts = segments == 1 or model.settings.time.format == "stream"
        self.memory = to_device(model.decoding.model.empty_memory(1, cached=in_parts))
        self.done = 0
        self.given_out: collections.deque[Event] = collections.deque(maxlen=REMEMBERED)
        self.retrieved: collections.deque[np.ndarray] = collections.deque(maxlen=REMEMBERED)

    def take(self, part: Footage, duration: float) -> list[Event]:
        """The events that end in the next segments. `part` is short at the video's end."""
        model, settings = self.model, self.model.settings

        def shaped(rows: np.ndarray) -> np.ndarray:
            padded = np.pad(rows, [(0, self.images - len(rows))] + [(0, 0)] * (rows.ndim - 1))
            return padded.reshape(1, self.segments, -1, *rows.shape[1:])

        clip = Clip(*jax.tree.map(shaped, (*part, np.ones(len(part.pooled), bool))))
        rules = np.zeros((self.segments if settings.time.online else 1, 5), np.int32)
        numbers = range(self.done, self.done + len(rules))
        if duration != math.inf:  # rows past the end keep a longest of 0, and so stay silent
            numbers = numbers[: model.times.segment_count(duration) - self.done]
        for row, segment in enumerate(numbers):
            rules[row] = *model.times.limits(segment, duration), 1, model.assets.sizes.target_length
        decoded, self.memory = model.decoding(model.weights, clip, self.memory, Rules(*rules.T))
        beams, phrases = jax.device_get(decoded)
        self.done += self.segments
        self.retrieved.extend([] if phrases is None else phrases[0])

        events = []
        for row, segment in enumerate(numbers):
            candidates = self._candidates(
                Beams(*(array[row] for array in beams)), segment, duration
            )
            kept = suppress(candidates, settings.decode.nms, self.given_out)
            self.given_out += kept
            events += [
                self._with_phrases(e, duration)
                for e in sorted(kept, key=lambda e: (e.end, e.start))
            ]
        return events

    def _candidates(self, beams: Beams, segment: int, duration: float) -> Iterator[Event]:
        """The best beam's events first."""
        model = self.model
        for beam in range(len(beams.scores) if model.settings.decode.pool_beams else 1):
            if beams.scores[beam] > IMPOSSIBLE / 2:
                tokens, log_probs = beams.tokens[beam].tolist(), beams.log_probs[beam].tolist()
                yield from read_events(
                    tokens, log_probs, segment, duration, model.times, model.assets.vocabulary
                )

    def _with_phrases(self, event: Event, duration: float) -> Event:
        """Those retrieved over the whole event. Its last segment alone often shows the next one."""
        table = self.model.assets.table
        seconds = self.model.settings.time.seconds_a_segment(duration)
        votes: dict[int, float] = collections.defaultdict(float)
        for segment, rows in enumerate(self.retrieved, self.done - len(self.retrieved)):
            overlap = min(event.end, (segment + 1) * seconds) - max(event.start, segment * seconds)
            for rank, row in enumerate(rows[rows >= 0].tolist() if overlap > 0 else [], 1):
                votes[row] += overlap / rank
        best = sorted(votes, key=votes.__getitem__, reverse=True)[:SHOWN_PHRASES]
        return dataclasses.replace(
            event, phrases=tuple(table.phrases[n].text for n in best if table)
        )
