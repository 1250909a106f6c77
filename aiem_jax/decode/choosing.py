"""Chooses a video's events from what a search found in each of its segments. Plain Python."""

import collections
from collections.abc import Iterable
from typing import NamedTuple

from aiem_jax.events import Event, suppress
from aiem_jax.settings import Decode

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


def floor(decode: Decode) -> float:
    """The probability up to which `Chooser` has no use for a segment's hypotheses."""
    return 1 - decode.silence


class Chooser:
    """Takes a video's segments in order. What it keeps is bounded."""

    def __init__(self, decode: Decode) -> None:
        self.decode = decode
        self.given_out: collections.deque[Event] = collections.deque(maxlen=REMEMBERED)

    def add(self, segment: Segment) -> list[Event]:
        """The events that are now certain, in the order of their ends."""
        if segment.probability <= floor(self.decode):
            return []
        beams = segment.hypotheses if self.decode.pool_beams else segment.hypotheses[:1]
        candidates = [event for beam in beams for event in beam.events]
        kept = suppress(candidates, self.decode.nms, self.given_out)
        self.given_out += kept
        return sorted(kept, key=lambda event: (event.end, event.start))


def choose(segments: Iterable[Segment], decode: Decode) -> list[Event]:
    chooser = Chooser(decode)
    return [event for segment in segments for event in chooser.add(segment)]
