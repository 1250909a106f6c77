"""One training example of a video: which images it shows, and its segments' targets.

Times are rounded to the edges of 32 bins, and an event lasts at least one bin. A segment's last
frame sits at its end, so that the model sees an event end.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from aiem_jax.data.visual_tokens import image_count
from aiem_jax.events import Event
from aiem_jax.online.time_tokens.batch import Example
from aiem_jax.settings import Settings
from aiem_jax.text.targets import Span, most_tokens, segment_targets, tokenized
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
    segments: list[list[int]]  # for the video format: the length of each video's every target


class Timeline:
    """A video's events. Finding those of a crop costs the same however long the video is."""

    def __init__(self, events: Sequence[Event], duration: float) -> None:
        self.events, self.duration = events, duration
        ends = np.array([event.end for event in events])
        self._by_end = np.argsort(ends)
        self._ends = ends[self._by_end]

    def ending_within(self, first: float, last: float) -> list[Event]:
        found = self._by_end[slice(*np.searchsorted(self._ends, [first, last]))]
        return [self.events[index] for index in np.sort(found)]


@dataclass(frozen=True)
class Examples:
    settings: Settings
    vocabulary: Vocabulary

    def _targets(self, spans: Iterable[Span], duration: float) -> tuple[list[list[int]], int]:
        times, most = time_format(self.settings.time), self.settings.decoder.max_tokens
        return segment_targets(spans, duration, times, self.vocabulary.ids, most)

    def lengths(self, videos: Sequence[Timeline]) -> Lengths:
        time, most = self.settings.time, self.settings.decoder.max_tokens
        target, packed, dropped, segments = 4, 1, 0, []
        for video in videos:
            spans = tokenized(video.events, self.vocabulary)
            targets, lost = self._targets(spans, video.duration)
            longest = max(map(len, targets))
            if time.format == "stream":
                # A sped-up crop covers more of the video, and its frames round to stored ones.
                seconds = time.segment_seconds * self.settings.data.speed_change
                longest = min(most, 1 + most_tokens(spans, seconds + 2 * time.frame_seconds))
            else:
                segments.append([len(own) for own in targets])
            target, dropped = max(target, longest), dropped + lost
            packed = max(packed, sum(map(len, targets)))
        if time.format == "stream":
            packed = max(self._usual_crop_length(videos), target + time.segments)
        return Lengths(target, packed + -packed % PACKED_MULTIPLE, dropped, segments)

    def _usual_crop_length(self, videos: Sequence[Timeline]) -> int:
        """Every example is padded to this, and the fullest crop can be twice as long."""
        random, totals = np.random.default_rng(0), []
        for number in random.integers(len(videos), size=min(SURVEYED_CROPS, 20 * len(videos))):
            _, spans, duration = self._crop(videos[number], random)
            totals.append(sum(map(len, self._targets(spans, duration)[0])))
        return math.ceil(np.quantile(totals, WHOLE_CROPS))

    def draw(
        self, video: Timeline, random: np.random.Generator
    ) -> tuple[np.ndarray, list[list[int]], bool]:
        """The fields of an `Example`, with each segment's target not packed yet."""
        retrieves, time = random.random() < self.settings.retrieval.chance, self.settings.time
        if time.format == "stream":
            images, spans, duration = self._crop(video, random)
        else:
            images = np.arange(time.segments * self.settings.images_per_segment)
            spans, duration = tokenized(video.events, self.vocabulary), video.duration
        return images.astype(np.int32), self._targets(spans, duration)[0], retrieves

    def make(self, video: Timeline, length: int, random: np.random.Generator) -> Example:
        images, targets, retrieves = self.draw(video, random)
        while sum(map(len, targets)) > length:  # only a crop can be this full
            targets[random.integers(len(targets))] = []  # no target, so no loss: it is not silence
        return Example(images, pack(targets, self.vocabulary.ids, length), retrieves)

    def _crop(
        self, video: Timeline, random: np.random.Generator
    ) -> tuple[np.ndarray, list[Span], float]:
        """A stretch at a random place and speed, as if it were a video of its own."""
        time, per_segment = self.settings.time, self.settings.images_per_segment
        interval, duration = time.segment_seconds / per_segment, video.duration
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
        spans = tokenized(video.ending_within(shown[0], shown[-1] + interval), self.vocabulary)
        warped = (Span(warp(span.start), warp(span.end), span.words) for span in spans)
        inside = [span for span in warped if seen_from < span.end <= end]
        return np.where(images < available, images, -1), inside, end
