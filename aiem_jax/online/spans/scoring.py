"""Runs the reducer and the span finder over videos, a stretch at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from aiem_jax.data.visual_tokens import VisualTokens
from aiem_jax.media.grids import chunks
from aiem_jax.nn.layers import Params
from aiem_jax.nn.local_devices import LocalDevices
from aiem_jax.online.spans.frames import Frozen
from aiem_jax.online.spans.head import span_lengths
from aiem_jax.online.spans.networks import Networks

STORED_FRAMES = 64  # that are read at once, when all of a video is there
Stretch = tuple[VisualTokens, int]  # a video's frames, and the first of those to read


@dataclass(frozen=True)
class _Reducing:
    networks: Networks

    def __call__(self, weights: Any, frames: VisualTokens, valid: jax.Array) -> jax.Array:
        params, frozen = weights
        features = frozen.projection(frames.pooled.astype(np.float32))
        return self.networks.reduce(params, features, frames.tokens).astype(np.float16)  # type: ignore[arg-type]


@dataclass(frozen=True)
class _Scoring:
    networks: Networks
    count: int

    def __call__(self, weights: Any, reduced: Any, valid: jax.Array) -> jax.Array:
        """[B, count, lookahead + 1, K]: see `SpanChooser.add`. They are as of the last frames."""
        (params, frozen), finder, (rows, length) = weights, self.networks.finder, valid.shape
        frames = self.networks.frames(frozen, reduced.pooled, valid, jnp.full(rows, -1))
        waits, ends = np.arange(finder.lookahead + 1), self.count + finder.lookahead
        seen = jnp.broadcast_to(waits, (rows, ends, len(waits)))
        variables = {"params": params["finder"]}
        outputs: Any = finder.apply(variables, frames._replace(tokens=reduced.tokens), seen)
        last = np.arange(length)[-ends:, None]
        first = last + 1 - span_lengths(finder.lengths, finder.longest)
        scores = jax.nn.sigmoid(outputs[0]) * (valid[:, last] & valid[:, first])[:, :, None]
        return scores[:, np.arange(finder.lookahead, ends)[:, None] - waits, waits]


class SpanScorer:
    def __init__(
        self, networks: Networks, params: Params, frozen: Frozen, devices: LocalDevices
    ) -> None:
        self.networks, self.devices, finder = networks, devices, networks.finder
        own = {name: params[name] for name in ("reducer", "finder") if name in params}
        self.weights = devices.replicate((own, frozen))
        # The frames before a new one that its scores depend on, the background's included.
        self.history = finder.reach + finder.longest + finder.lookahead
        self.lookahead = finder.lookahead

    def reduced(self, videos: Sequence[VisualTokens], count: int) -> list[VisualTokens]:
        """With the reducer's tokens in place of any patches, read `count` frames at a time."""
        if not self.networks.reducer:
            return list(videos)
        lengths = [len(video.pooled) for video in videos]
        made = self._over(_Reducing(self.networks), videos, lengths, 0, count)
        return [VisualTokens(v.pooled, own) for v, own in zip(videos, made, strict=True)]

    def videos(self, videos: Sequence[VisualTokens]) -> list[np.ndarray]:
        """Of whole reduced videos: [frames + lookahead, lookahead + 1, K] each."""
        lengths = [len(video.pooled) + self.lookahead for video in videos]
        scoring = _Scoring(self.networks, STORED_FRAMES)
        return self._over(scoring, videos, lengths, self.history, STORED_FRAMES)

    def start(self, video: VisualTokens, first: int, count: int) -> jax.Array:
        """[1, count, lookahead + 1, K] of some frames, without waiting for it."""
        return self._start(_Scoring(self.networks, count), [(video, first)], self.history, count)

    def _over(
        self,
        function: Any,
        videos: Sequence[VisualTokens],
        lengths: Sequence[int],
        history: int,
        count: int,
    ) -> list[np.ndarray]:
        """For each video, a result for each of so many frames. A device takes `count` at a time."""
        firsts = [range(0, max(length, 1), count) for length in lengths]
        todo = [(video, first) for video, own in zip(videos, firsts, strict=True) for first in own]
        done = (
            result
            for group in chunks(todo, len(self.devices))
            for result in np.asarray(self._start(function, group, history, count))[: len(group)]
        )
        return [
            np.concatenate([next(done) for _ in own])[:length]
            for own, length in zip(firsts, lengths, strict=True)
        ]

    def _start(
        self, function: Any, stretches: Sequence[Stretch], history: int, count: int
    ) -> jax.Array:
        """At most one stretch a device. Frames that a video lacks are outside it."""
        valid = np.zeros((len(self.devices), history + count), bool)
        batch = jax.tree.map(
            lambda array: np.zeros((*valid.shape, *array.shape[1:]), np.float16), stretches[0][0]
        )
        for slot, (video, first) in enumerate(stretches):
            part = video.take(slice(max(0, first - history), first + count))
            place = slice(start := max(0, history - first), start + len(part.pooled))
            valid[slot, place] = True
            for into, array in zip(jax.tree.leaves(batch), jax.tree.leaves(part), strict=True):
                into[slot, place] = array
        return self.devices.map(function, self.weights, batch, valid)
