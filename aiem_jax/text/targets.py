"""Events to Vid2Seq targets and back. A segment's target is `(start end words)* EOS`."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from aiem_jax.events import Event
from aiem_jax.text.time_tokens import TimeFormat
from aiem_jax.text.tokens import TokenIds
from aiem_jax.text.vocabulary import Vocabulary


class Span(NamedTuple):
    """An event whose sentence is tokenised."""

    start: float
    end: float
    words: Sequence[int]


def usable(events: Iterable[Event], duration: float) -> list[Event]:
    """Events cut to the video. Those that are reversed, outside it or without text are dropped."""
    return [
        dataclasses.replace(event, start=max(0.0, event.start), end=min(event.end, duration))
        for event in events
        if max(0.0, event.start) <= event.end and event.start < duration and event.sentence.strip()
    ]


def tokenized(events: Iterable[Event], vocabulary: Vocabulary) -> list[Span]:
    return [Span(event.start, event.end, vocabulary.encode(event.sentence)) for event in events]


def segment_targets(
    spans: Iterable[Span], duration: float, times: TimeFormat, ids: TokenIds, max_tokens: int
) -> tuple[list[list[int]], int]:
    """Each segment's target, and how many events were dropped whole because it was full."""
    targets: list[list[int]] = [[] for _ in range(times.segment_count(duration))]
    dropped = 0
    for start, end, words in sorted(spans, key=lambda span: (span.end, span.start)):
        segment = times.segment_of(end, duration)
        if not len(words) or len(targets[segment]) + 2 + len(words) + 1 > max_tokens:
            dropped += 1
            continue
        bins = times.encode(start, end, segment, duration)
        targets[segment] += [*(ids.first_time + index for index in bins), *words]
    return [[*target, ids.eos] for target in targets], dropped


def most_tokens(spans: Iterable[Span], seconds: float) -> int:
    """The most tokens of events that end within any stretch of so many seconds."""
    ordered = sorted(spans, key=lambda span: span.end)
    ends = np.array([span.end for span in ordered])
    totals = np.cumsum([0, *(2 + len(span.words) for span in ordered)])
    return int(
        (totals[np.searchsorted(ends, ends + seconds, "right")] - totals[:-1]).max(initial=0)
    )


def read_events(
    tokens: Sequence[int],
    log_probs: Sequence[float],
    segment: int,
    duration: float,
    times: TimeFormat,
    vocabulary: Vocabulary,
) -> list[Event]:
    """The events of a target. A score is the geometric mean of its tokens' probabilities."""
    ids = vocabulary.ids
    length = list(tokens).index(ids.eos)
    starts = [at for at in range(length) if tokens[at] >= ids.first_time][::2]
    events = []
    for first, after in zip(starts, [*starts[1:], length], strict=False):
        start, end = (int(token) - ids.first_time for token in tokens[first : first + 2])
        span = times.decode(start, end, segment, duration)
        score = math.exp(np.mean(log_probs[first:after]))
        if sentence := vocabulary.decode(tokens[first + 2 : after]):
            events.append(Event(round(span[0], 6), round(span[1], 6), sentence, score))
    return events
