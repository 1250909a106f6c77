"""Runs the reducer and a network that scores frames over videos, a stretch at a time."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from aiem_jax.data.visual_tokens import VisualTokens
from aiem_jax.media.grids import chunks
from aiem_jax.nn.layers import Params
from aiem_jax.nn.local_devices import LocalDevices
from aiem_jax.nn.runtime import Runtime
from aiem_jax.online.composition import Part, Search
from aiem_jax.online.spans.composition import SpanComposition
from aiem_jax.online.spans.frames import Frozen, edge_seconds
from aiem_jax.online.spans.networks import Networks
from aiem_jax.speech.words import Words
from aiem_jax.systems.encoded import Encoded

STORED_FRAMES = 64  # that are read at once, when all of a video is there
VIDEOS_AT_ONCE = 16
# From the networks and a count to the function that gives the scores as of so many last frames.
Scoring = Callable[[Networks, int], Any]
Stretch = tuple[VisualTokens, int]  # a video's frames, and the first of those to read


@dataclass(frozen=True)
class _Reducing:
    networks: Networks

    def __call__(self, weights: Any, frames: VisualTokens, valid: jax.Array) -> jax.Array:
        params, frozen = weights
        features = frozen.projection(frames.pooled.astype(np.float32))
        return self.networks.reduce(params, features, frames.tokens).astype(np.float16)  # type: ignore[arg-type]


class FrameScorer:
    def __init__(
        self,
        networks: Networks,
        scoring: Scoring,
        params: Params,
        frozen: Frozen,
        devices: LocalDevices,
    ) -> None:
        self.networks, self.scoring, self.devices = networks, scoring, devices
        own = {name: params[name] for name in ("reducer", "finder", "namer") if name in params}
        self.weights, finder = devices.replicate((own, frozen)), networks.finder
        # The frames before a new one that its scores depend on, the background's included.
        reach = max(finder.reach + finder.longest, networks.namer.reach if networks.namer else 0)
        self.history, self.lookahead = reach + finder.lookahead, finder.lookahead

    def reduced(self, videos: Sequence[VisualTokens], count: int) -> list[VisualTokens]:
        """With the reducer's tokens in place of any patches, read `count` frames at a time."""
        if not self.networks.reducer:
            return list(videos)
        lengths = [len(video.pooled) for video in videos]
        made = self._over(_Reducing(self.networks), videos, lengths, 0, count)
        return [VisualTokens(v.pooled, own) for v, own in zip(videos, made, strict=True)]

    def videos(self, videos: Sequence[VisualTokens]) -> list[np.ndarray]:
        """Of whole reduced videos: [frames + lookahead, ...] each."""
        lengths = [len(video.pooled) + self.lookahead for video in videos]
        scoring = self.scoring(self.networks, STORED_FRAMES)
        return self._over(scoring, videos, lengths, self.history, STORED_FRAMES)

    def start(self, video: VisualTokens, first: int, count: int) -> jax.Array:
        """[1, count, ...] of some frames, without waiting for it."""
        return self._start(
            self.scoring(self.networks, count), [(video, first)], self.history, count
        )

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


class Scanned(NamedTuple):
    video: Encoded  # with its frames reduced
    scores: np.ndarray  # [frames + lookahead, ...]


class Scored(NamedTuple):
    """The next few frames of a live video."""

    scores: np.ndarray
    recent: VisualTokens  # its reduced frames so far
    forgotten: int  # the frames before those
    duration: float  # see `Part`
    words: Words


class ScoringSearch(Search):
    """A search that first scores every frame of a span model."""

    def __init__(self, model: SpanComposition, params: Params, scoring: Scoring) -> None:
        self.model, self.settings = model, model.settings
        self.frames_a_part = self.settings.time.frames_per_segment
        self.networks = model.stage.objective(Runtime.of(self.settings.compute)).networks
        frozen = Frozen(model.projection, model.topics)
        self.scorer = functools.cache(
            lambda most: FrameScorer(self.networks, scoring, params, frozen, LocalDevices(most))
        )

    def scan(
        self, videos: Iterable[tuple[str, Encoded]], any_point: bool = False
    ) -> Iterator[tuple[str, Scanned]]:
        scorer = self.scorer(None)
        for group in chunks(videos, VIDEOS_AT_ONCE):
            reduced = scorer.reduced([video.visual_tokens for _, video in group], STORED_FRAMES)
            for (name, video), own, scores in zip(
                group, reduced, scorer.videos(reduced), strict=True
            ):
                yield name, Scanned(video._replace(visual_tokens=own), scores)

    def live_scores(self, parts: Iterable[Part]) -> Iterator[Scored]:
        scorer, size, recent, now = self.scorer(1), self.frames_a_part, self.blank(0), 0
        for new, first, end, _, words in parts:
            recent = recent.take(slice(-scorer.history, None))
            forgotten = first - len(recent.pooled)
            recent = jax.tree.map(lambda *both: np.r_[both], recent, *scorer.reduced([new], size))
            # At the video's end, the last events wait for frames that never come.
            due = first + len(new.pooled) + (self.settings.wait if end < math.inf else 0)
            while now < due:
                [scores] = np.asarray(scorer.start(recent, now - forgotten, size))
                now += size
                yield Scored(scores, recent, forgotten, end, words)

    def seconds(self, spans: Sequence[Sequence[Any]], count: int, duration: float) -> np.ndarray:
        """[spans, 2], from each one's first frame and the one after its last, of `count` so far."""
        edges = np.array([span[:2] for span in spans], int).reshape(-1, 2)
        step, from_features = self.settings.time.frame_seconds, self.model.reads.features
        return edge_seconds(edges, max(1, count), duration, step, from_features).round(6)

    def given_at(self, after: int, count: int, duration: float) -> float:
        """The second at which an event that ends before frame `after` is final. See `seconds`."""
        seen = math.ceil((after + self.settings.wait) / self.frames_a_part) * self.frames_a_part
        has_shares = self.model.reads.features and duration < math.inf
        step = duration / max(1, count) if has_shares else self.settings.time.frame_seconds
        return round(min(seen * step, duration), 6)

    def blank(self, count: int) -> VisualTokens:
        """So many reduced frames of zeros."""
        model = self.settings.model
        tokens = np.zeros((count, model.queries, model.width), "f2") if model.queries else None
        return VisualTokens(np.zeros((count, self.model.stage.widths.pooled), "f2"), tokens)
