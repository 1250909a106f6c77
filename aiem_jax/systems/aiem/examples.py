"""One training example of a video: which images it shows, and its segments' targets."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from aiem_jax.data.footage import image_count
from aiem_jax.events import Event
from aiem_jax.settings import Settings
from aiem_jax.systems.aiem.batch import Example
from aiem_jax.text.targets import Span, most_tokens, segment_targets
from aiem_jax.text.time_tokens import SAME_TIME, time_format
from aiem_jax.text.tokens import pack
from aiem_jax.text.vocabulary import Vocabulary

PACKED_MULTIPLE = 16
SURVEYED_CROPS = 1000
WHOLE_CROPS = 0.95  # this share fits; the others train on a random part of their segments


class Lengths(NamedTuple):
    target: int  # the most tokens that any segment's target can have
    packed: int  # of an example's targets together
    dropped: int  # events that do not fit decoder.max_tokens


@dataclass(frozen=True)
class Examples:
    settings: Settings
    vocabulary: Vocabulary

    def spans(self, events: Iterable[Event]) -> list[Span]:
        return [Span(e.start, e.end, self.vocabulary.encode(e.sentence)) for e in events]

    def _targets(self, spans: Iterable[Span], duration: float) -> tuple[list[list[int]], int]:
        times, most = time_format(self.settings.time), self.settings.decoder.max_tokens
        return segment_targets(spans, duration, times, self.vocabulary.ids, most)

    def lengths(self, videos: Iterable[tuple[Sequence[Event], float]]) -> Lengths:
        """Over videos given as events and duration."""
        time, most = self.settings.time, self.settings.decoder.max_tokens
        videos = list(videos)
        target, packed, dropped = 4, 1, 0
        for events, duration in videos:
            spans = self.spans(events)
            targets, lost = self._targets(spans, duration)
            longest = max(map(len, targets))
            if time.format == "stream":
                # A sped-up crop covers more of the video, and its frames round to stored ones.
                seconds = time.segment_seconds * self.settings.data.speed_change
                longest = min(most, 1 + most_tokens(spans, seconds + 2 * time.frame_seconds))
            target, dropped = max(target, longest), dropped + lost
            packed = max(packed, sum(map(len, targets)))
        if time.format == "stream":
            packed = max(self._usual_crop_length(videos), target + time.segments)
        return Lengths(target, packed + -packed % PACKED_MULTIPLE, dropped)

    def _usual_crop_length(self, videos: Sequence[tuple[Sequence[Event], float]]) -> int:
        """Every example is padded to this, and the fullest crop can be twice as long."""
        random, totals = np.random.default_rng(0), []
        for number in random.integers(len(videos), size=min(SURVEYED_CROPS, 20 * len(videos))):
            events, duration = videos[number]
            _, spans, duration = self._crop(self.spans(events), duration, random)
            totals.append(sum(map(len, self._targets(spans, duration)[0])))
        return math.ceil(np.quantile(totals, WHOLE_CROPS))

    def make(
        self, events: Iterable[Event], duration: float, length: int, random: np.random.Generator
    ) -> Example:
        retrieves = random.random() < self.settings.retrieval.chance
        spans = self.spans(events)
        images = np.arange(self.settings.time.segments * self.settings.images_per_segment)
        if self.settings.time.format == "stream":
            images, spans, duration = self._crop(spans, duration, random)
        targets = self._targets(spans, duration)[0]
        while sum(map(len, targets)) > length:
            targets[random.integers(len(targets))] = []  # no target, so no loss: it is not silence
        packed = pack(targets, self.vocabulary.ids, length)
        return Example(images.astype(np.int32), packed, retrieves)

    def _crop(
        self, spans: Sequence[Span], duration: float, random: np.random.Generator
    ) -> tuple[np.ndarray, list[Span], float]:
        """A stretch at a random place and speed, as if it were a video of its own."""
        time, per_segment = self.settings.time, self.settings.images_per_segment
        interval = time.segment_seconds / per_segment
        available, count = image_count(self.settings, duration), time.segments * per_segment
        speed = self.settings.data.speed_change ** random.uniform(-1, 1)
        # Drawn past both edges and then clipped, so that ends are seen as often as the middle.
        margin, latest = count // 4, max(0, available - math.floor(count * speed))
        first = int(np.clip(random.integers(-margin, latest + margin + 1), 0, latest))
        first += int(random.integers(max(1, min(per_segment, available - first))))
        images = first + np.floor(np.arange(count) * speed).astype(int)
        shown = np.r_[first, images + 1] * interval  # the crop's start, then each image's time

        def warp(moment: float) -> float:
            """Keeps a moment between the same two images."""
            after = int(np.searchsorted(shown, moment - SAME_TIME))
            if after in (0, len(shown)):
                return 0.0 if after == 0 else math.inf
            share = (moment - shown[after - 1]) / (shown[after] - shown[after - 1])
            return (after - 1 + float(np.clip(share, 1e-2, 1))) * interval

        end = min(warp(duration), count * interval)
        seen_from = (
            0 if first == 0 else interval
        )  # an event that is over by the first image is unseen
        warped = (Span(warp(span.start), warp(span.end), span.words) for span in spans)
        inside = [span for span in warped if seen_from < span.end <= end]
        return np.where(images < available, images, -1), inside, end
