"""Training examples: a crop of a video with its events' times, and a few sentences."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from aiem_jax.data.order import Positions, random_at
from aiem_jax.data.prepare import Gathered
from aiem_jax.data.splits import Item
from aiem_jax.data.store.fetching import Fetcher
from aiem_jax.data.store.token_store import Entry
from aiem_jax.events import spans_of
from aiem_jax.media.grids import chunks
from aiem_jax.online.settings import OnlineSettings
from aiem_jax.online.spans.frames import frame_edges, frames_within, spread_frames
from aiem_jax.online.spans.head import NO_EVENT, Targets
from aiem_jax.online.spans.labels import Labels
from aiem_jax.online.spans.objective import Batch, Sentences
from aiem_jax.online.streams import NOISE, further_streams, kept_streams


class Labelled(NamedTuple):
    """All training events, each video's in the order of their ends."""

    entries: Sequence[Entry]  # of each one's video
    frames: np.ndarray  # int [events, 2]: its first frame and the one after its last, or -1
    summaries: np.ndarray  # [events, 3, P]
    fused: np.ndarray  # [events, E]
    retrieved: np.ndarray  # see `HeldOut.prefix`
    phrases: np.ndarray  # int32 [events, prefix_k x phrase_tokens]
    words: np.ndarray  # int32 [events, L]
    said: Sequence[str] = ()  # the speech of each, for a model that hears
    spoken: np.ndarray | None = None  # int32 [events, J]: its tokens


class Drawn(NamedTuple):
    """One training example."""

    frames: np.ndarray  # int [T] of its crop, with -1 past the video's end
    targets: Targets
    events: np.ndarray  # int [S]: the numbers of its sentences
    retrieves: np.ndarray  # bool [S, 1]
    noise: np.ndarray  # [NOISE]


def edges_of(item: Item, data: Gathered) -> np.ndarray:
    """[frames + 1]: see `frame_edges`. A video that is too short to have any frame gets one."""
    count, step = max(1, data.tokens.images(item.entry)), data.tokens.settings.time.frame_seconds
    return frame_edges(count, item.entry.duration, step, data.reads.features)


def middles_of(item: Item, data: Gathered) -> np.ndarray:
    """[frames]: the time in the middle of each."""
    edges = edges_of(item, data)
    return (edges[1:] + edges[:-1]) / 2


def frames_of_events(item: Item, data: Gathered) -> np.ndarray:
    """As `Labelled.frames`."""
    if not data.tokens.images(item.entry):
        return np.full((len(item.events), 2), -1)
    return frames_within(spans_of(item.events), edges_of(item, data))


def most_events(items: Sequence[Item], settings: OnlineSettings) -> int:
    """No crop overlaps more events than this."""
    frames = settings.crop_frames * settings.data.speed_change + 3
    most = 1
    for item in items:
        starts, ends = np.sort(spans_of(item.events), 0).T
        begun = np.searchsorted(starts, ends + 1.5 * frames * settings.time.frame_seconds)
        most = max(most, (begun - np.arange(len(ends))).max(initial=0))
    return int(most + -most % 8)


@dataclass(frozen=True, eq=False)
class Examples:
    settings: OnlineSettings
    data: Gathered
    folds: Mapping[str, int]  # of the training videos
    labelled: Labelled
    draws: np.ndarray  # each event's number, as often as its file is repeated
    events_a_crop: int
    labels: Labels | None = None

    def batches(self, positions: Positions, spare_bytes: int = 0) -> Iterator[Batch]:
        """`spare_bytes` of each device's memory may hold stored tokens."""
        store, events = self.data.tokens, self.labelled
        entries = [item.entry for source in self.data.sources for item in source]
        shapes = {part: shape[1:] for part, shape in store.shapes(entries[0]).items()}
        with Fetcher(store, shapes, store.on_devices(entries, spare_bytes)) as fetcher:
            for chunk in chunks(positions, len(positions.slots)):
                items = list(map(self.data.item_at, chunk))
                drawn = map(self._draw, items, chunk)
                stacked = jax.tree.map(lambda *arrays: np.stack(arrays), *drawn)
                frames, targets, chosen, retrieves, noise = stacked
                first, after = events.frames[chosen.ravel()].T
                shown = spread_frames(first, after, self._span_frames)
                videos = [events.entries[number] for number in chosen.ravel()]
                sentences = Sentences(
                    events.summaries[chosen],
                    events.fused[chosen] * retrieves,
                    np.where(retrieves, events.phrases[chosen], -1),
                    events.words[chosen],
                    spoken=self._spoken(chosen, noise),
                    **fetcher.fetch(videos, shown, (*chosen.shape, self._span_frames)),
                )
                folds = np.array([self.folds[item.id] for item in items], np.int32)
                crops = fetcher.fetch([item.entry for item in items], frames, frames.shape)
                yield Batch(folds, targets, sentences, noise, **crops)

    def _spoken(self, chosen: np.ndarray, noise: np.ndarray) -> np.ndarray | None:
        """[B, S, J]. A crop that lacks its speech has sentences without any, too."""
        if (spoken := self.labelled.spoken) is None:
            return None
        count = len(further_streams(self.settings, self.data.reads)) + 1
        hears = kept_streams(noise, count, self.settings.spans.stream_dropout * (count > 1))[:, -1]
        return np.where(hears[:, None, None], spoken[chosen], -1)

    @property
    def _span_frames(self) -> int:
        return self.settings.decoder.span_frames

    def _draw(self, item: Item, position: int) -> Drawn:
        """It depends on nothing but the position."""
        settings, random = self.settings, random_at(self.settings.seed, position)
        frames, times = self._crop(item, random)
        chosen = random.choice(self.draws, settings.spans.sentences)
        retrieves = random.random((len(chosen), 1)) < settings.retrieval.chance
        events = np.full((self.events_a_crop, 2), NO_EVENT, np.float32)
        events[: len(times)] = times
        # Each end is scored after a random wait, and most often after the full one, which decides.
        waits = random.integers(settings.lookahead * 3 // 2 + 1, size=len(frames), dtype=np.int32)
        targets = Targets(events, frames >= 0, np.minimum(waits, settings.lookahead))
        if self.labels:
            named = self.labels.of_frames(item.events, middles_of(item, self.data))
            targets = targets._replace(labels=np.where(frames >= 0, named[frames], -1))
        return Drawn(frames, targets, chosen, retrieves, random.random(NOISE, np.float32))

    def _crop(self, item: Item, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """At a random place and speed: its frames, with -1 past the end, and its events [M, 2]."""
        settings, stored = self.settings, self.data.tokens.images(item.entry)
        count, speed = settings.crop_frames, settings.data.speed_change ** random.uniform(-1, 1)
        # Drawn past both edges and then clipped, so that ends are seen as often as the middle.
        latest = max(0, stored - math.floor((count - settings.lookahead) * speed))
        margin = count // 3
        first = int(np.clip(random.integers(-margin, latest + margin + 1), 0, latest))
        frames = first + np.floor(np.arange(count) * speed).astype(int)
        valid = frames < stored

        step, edges = settings.time.frame_seconds, edges_of(item, self.data)
        # A moment stays between the same two frames, so that a cut is still where its label is.
        middles = (edges[frames[valid]] + edges[frames[valid] + 1]) / 2
        after = edges[min(len(edges) - 1, frames[-1] + 1)]
        times = np.r_[edges[first], middles, after, after + step]
        places = np.r_[0, np.arange(len(middles)) + 0.5, len(middles), len(middles) + 1]
        spans = spans_of(item.events)
        spans = spans[(spans[:, 1] > times[0]) & (spans[:, 0] < after)]
        beyond = np.maximum(spans - times[-1], 0) / step / speed
        return np.where(valid, frames, -1), np.interp(spans, times, places) + beyond
