"""Chooses a video's events from what a search found in each of its segments.

Beam search would favour an empty answer, so a segment is silent only if EOS comes first with
probability `decode.silence` or more. Non-maximum suppression also counts earlier events, and
validation chooses its threshold.

In uncut video, the model spreads the probability of an end over several segments, and puts starts
too late. `decode.accumulate` adds those probabilities up, and `decode.start_quantile` moves starts
earlier.
"""

import collections
import dataclasses
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from aiem_jax.events import Event, by_end, suppress
from aiem_jax.settings import Decode

QUANTILES = np.arange(1, 10) / 10
LEAST_EVIDENCE = 0.05  # a smaller probability is not added up
REMEMBERED = 256  # events for NMS; older ones matter little to a new event


class Hypothesis(NamedTuple):
    """One beam."""

    events: list[Event]
    log_prob: float  # of all its tokens
    length: int  # in tokens, EOS included


class Segment(NamedTuple):
    start: float
    end: float
    probability: float  # that an event ends in it
    hypotheses: list[Hypothesis]  # best first; none unless the probability passed the floor
    starts: Sequence[float]  # the QUANTILES of the model's belief about that event's start


def floor(decode: Decode) -> float:
    """The probability up to which `Chooser` has no use for a segment's hypotheses."""
    return min(LEAST_EVIDENCE, 1 - decode.silence) if decode.accumulate else 1 - decode.silence


class Chooser:
    """Takes a video's segments in order. What it keeps is bounded."""

    def __init__(self, decode: Decode) -> None:
        self.decode, self.evidence = decode, 0.0
        self.given_out: collections.deque[Event] = collections.deque(maxlen=REMEMBERED)

    def add(self, segment: Segment) -> list[Event]:
        """The events that are now certain, in the order of their ends."""
        if segment.probability <= floor(self.decode):
            return []
        self.evidence += segment.probability
        if self.evidence <= 1 - self.decode.silence:
            return []
        self.evidence = 0.0
        beams = segment.hypotheses if self.decode.pool_beams else segment.hypotheses[:1]
        candidates = [event for beam in beams for event in self._events(beam, segment)]
        kept = suppress(candidates, self.decode.nms, self.given_out)
        self.given_out += kept
        return [dataclasses.replace(own, given_at=segment.end) for own in sorted(kept, key=by_end)]

    def _events(self, beam: Hypothesis, segment: Segment) -> list[Event]:
        """Where a start is vague, its likeliest time is a late one, so it may be moved earlier."""
        if self.decode.start_quantile == 1 or not beam.events:
            return beam.events
        first, *others = beam.events
        start = float(np.interp(self.decode.start_quantile, QUANTILES, segment.starts))
        return [dataclasses.replace(first, start=min(first.start, round(start, 6))), *others]


def choose(segments: Iterable[Segment], decode: Decode) -> list[Event]:
    chooser = Chooser(decode)
    return [event for segment in segments for event in chooser.add(segment)]
