"""Training examples: a crop of a video with its spans' targets, and a few sentences."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import jax
import numpy as np

from aiem_jax.data.order import Positions, random_at
from aiem_jax.data.splits import Item
from aiem_jax.events import spans_of, tiou
from aiem_jax.media.grids import chunks
from aiem_jax.systems.spans.finder import span_lengths
from aiem_jax.systems.spans.frames import frame_edges
from aiem_jax.systems.spans.objective import Batch
from aiem_jax.systems.spans.prepare import Prepared
from aiem_jax.systems.spans.writer import Prompt

FAR = 100.0  # frames; the distance to an end where there is none


def gains(events: np.ndarray, count: int, lengths: np.ndarray) -> np.ndarray:
    """[count, K]: for the spans that end with each frame, a smooth form of what F1 would count.

    That is the share of its thresholds that the best tIoU with the `events` [M, 2] passes.
    """
    ends = np.arange(1, count + 1)[:, None] + 0 * lengths
    overlaps = tiou(events, np.stack([ends - lengths, ends], -1)).max(0, initial=0)
    return np.clip((overlaps - 0.2) / 0.8, 0, 1).reshape(ends.shape).astype(np.float32)


@dataclass(frozen=True)
class Examples:
    prepared: Prepared

    def batches(self, positions: Positions) -> Iterator[Batch]:
        for rows in chunks(map(self.at, positions), len(positions.slots)):
            yield jax.tree.map(lambda *arrays: np.stack(arrays), *rows)

    def at(self, position: int) -> Batch:
        """One row of a batch, which depends on nothing but its position."""
        prepared, settings = self.prepared, self.prepared.assets.settings
        item, random = prepared.data.item_at(position), random_at(settings.seed, position)
        rows, valid, events = self._crop(item, random)
        lengths = span_lengths(settings.spans.lengths, settings.time.window_frames)
        ends = abs(np.arange(1, len(rows) + 1)[:, None] - events[:, 1]).min(1, initial=FAR)

        chosen = random.choice(prepared.draws, settings.spans.sentences)
        retrieves = random.random((len(chosen), 1)) < settings.retrieval.chance
        prompts = Prompt(
            prepared.prompts.summary[chosen], prepared.prompts.meaning[chosen] * retrieves
        )
        return Batch(
            rows,
            valid,
            np.int32(prepared.folds[item.id]),
            gains(events, len(rows), lengths),
            ends.astype(np.float32),
            prompts,
            prepared.tokens[chosen],
        )

    def _crop(
        self, item: Item, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """At a random place and speed: its rows, which of them are real, and its events [M, 2]."""
        assets = self.prepared.assets
        settings, stored = assets.settings, self.prepared.data.tokens.array(item.entry, "pooled")
        count, speed = settings.crop_frames, settings.data.speed_change ** random.uniform(-1, 1)
        # Drawn past both edges and then clipped, so that ends are seen as often as the middle.
        latest = max(0, len(stored) - math.floor((count - settings.lookahead) * speed))
        margin = count // 3
        first = int(np.clip(random.integers(-margin, latest + margin + 1), 0, latest))
        frames = first + np.floor(np.arange(count) * speed).astype(int)
        valid = frames < len(stored)
        rows = np.zeros((count, stored.shape[1]), np.float16)
        rows[valid] = stored[frames[valid]]

        step, duration = settings.time.frame_seconds, item.entry.duration
        edges = frame_edges(max(len(stored), 1), duration, step, assets.reads.features)
        # A moment stays between the same two frames, so that a cut is still where its label is.
        middles = (edges[frames[valid]] + edges[frames[valid] + 1]) / 2
        after = edges[min(len(edges) - 1, frames[-1] + 1)]
        times = np.r_[edges[first], middles, after, after + step]
        places = np.r_[0, np.arange(len(middles)) + 0.5, len(middles), len(middles) + 1]
        spans = spans_of(item.events)
        spans = spans[(spans[:, 1] > times[0]) & (spans[:, 0] < after)]
        beyond = np.maximum(spans - times[-1], 0) / step / speed
        return rows, valid, np.interp(spans, times, places) + beyond
