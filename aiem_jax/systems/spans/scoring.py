"""Runs the span finder over videos, a stretch at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from aiem_jax.nn.layers import Params
from aiem_jax.nn.local_devices import LocalDevices
from aiem_jax.systems.spans.assets import Assets
from aiem_jax.systems.spans.finder import SpanFinder, span_lengths
from aiem_jax.systems.spans.frames import frames_of

STORED_FRAMES = 64  # that are scored at once, when all of a video is there


@dataclass(frozen=True)
class _Scoring:
    finder: SpanFinder
    count: int

    def __call__(self, weights: Any, rows: jax.Array, valid: jax.Array) -> jax.Array:
        """[B, count, lookahead + 1, K]: see `SpanChooser.add`. They are as of the last frames."""
        (params, *frozen), finder = weights, self.finder
        frames = frames_of(rows, valid, jnp.full(len(rows), -1), *frozen, finder.longest)  # type: ignore[call-arg]
        waits, ends = np.arange(finder.lookahead + 1), self.count + finder.lookahead
        seen = jnp.broadcast_to(waits, (len(rows), ends, len(waits)))
        outputs: Any = finder.apply({"params": params}, frames, seen)
        last = np.arange(rows.shape[1])[-ends:, None]
        first = last + 1 - span_lengths(finder.lengths, finder.longest)
        scores = jax.nn.sigmoid(outputs[0]) * (valid[:, last] & valid[:, first])[:, :, None]
        return scores[:, np.arange(finder.lookahead, ends)[:, None] - waits, waits]


class SpanScorer:
    def __init__(self, assets: Assets, params: Params, devices: LocalDevices) -> None:
        self.finder, self.devices = assets.finder(), devices
        self.lengths = span_lengths(self.finder.lengths, self.finder.longest)
        topics = assets.retrieval.topics if assets.retrieval else None
        self.weights = devices.replicate((params["finder"], assets.projection, topics))
        # The frames before a new one that its scores depend on, the background's included.
        self.history = self.finder.reach + self.finder.longest + self.finder.lookahead

    def stretches(self, stretches: Sequence[tuple[np.ndarray, int]], count: int) -> np.ndarray:
        """[stretches, count, lookahead + 1, K], for at most one stretch a device.

        Each is a video's rows, and the first of the `count` frames to score. Frames beyond the rows
        are taken to be after the video's end.
        """
        return np.asarray(self.start(stretches, count))[: len(stretches)]

    def start(self, stretches: Sequence[tuple[np.ndarray, int]], count: int) -> jax.Array:
        """As `stretches`, for every device and without waiting."""
        shape = (len(self.devices), self.history + count)
        rows, valid = (
            np.zeros((*shape, stretches[0][0].shape[1]), np.float16),
            np.zeros(shape, bool),
        )
        for slot, (video, first) in enumerate(stretches):
            part = video[max(0, first - self.history) : first + count]
            place = slice(start := max(0, self.history - first), start + len(part))
            rows[slot, place], valid[slot, place] = part, True
        return self.devices.map(_Scoring(self.finder, count), self.weights, rows, valid)

    def videos(self, videos: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Of whole videos: [frames + lookahead, lookahead + 1, K] each."""
        counts = [len(rows) + self.finder.lookahead for rows in videos]
        firsts = [range(0, max(count, 1), STORED_FRAMES) for count in counts]
        todo = [(rows, first) for rows, own in zip(videos, firsts, strict=True) for first in own]
        groups = (
            todo[at : at + len(self.devices)] for at in range(0, len(todo), len(self.devices))
        )
        done = (scores for group in groups for scores in self.stretches(group, STORED_FRAMES))
        return [
            np.concatenate([next(done) for _ in own])[:count]
            for own, count in zip(firsts, counts, strict=True)
        ]
