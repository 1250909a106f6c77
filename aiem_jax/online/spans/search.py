"""A trained span model: it scores a video's spans, chooses among them, and describes those."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from aiem_jax.data.visual_tokens import VisualTokens
from aiem_jax.decode.spans import SpanChooser
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.media.grids import chunks
from aiem_jax.nn.layers import Params
from aiem_jax.nn.local_devices import LocalDevices
from aiem_jax.nn.runtime import Runtime
from aiem_jax.online.composition import Part, Search
from aiem_jax.online.spans import frames
from aiem_jax.online.spans.composition import SpanComposition
from aiem_jax.online.spans.describing import Describer, Span
from aiem_jax.online.spans.head import span_lengths
from aiem_jax.online.spans.prior import with_prior
from aiem_jax.online.spans.scoring import STORED_FRAMES, SpanScorer
from aiem_jax.settings import Decode
from aiem_jax.systems.encoded import Encoded

VIDEOS_AT_ONCE = 16
OPERATING_POINTS = {
    "decode.silence": (0.2, 0.3, 0.4, 0.45, 0.5, 0.55, 0.6, 0.66, 0.72, 0.78, 0.85, 0.92, 0.97),
    "decode.prior": (0.0, 0.5, 1.0),
    "decode.nms": (0.15, 0.4, 0.65),
}
Chosen = Sequence[tuple[int, int, float]]  # see `SpanChooser.add`


class Scanned(NamedTuple):
    video: Encoded  # with its frames reduced
    scores: np.ndarray  # see `SpanChooser.add`


class SpanSearch(Search):
    def __init__(self, model: SpanComposition, params: Params, retrieves: bool) -> None:
        self.model, self.settings = model, model.settings
        self.operating_points = OPERATING_POINTS
        self.frames_a_part = self.settings.time.frames_per_segment
        if self.settings.decode.prior and model.prior is None:
            raise AiemError("this model has no prior for decode.prior to use: train it again")
        networks = model.stage.objective(Runtime.of(self.settings.compute)).networks
        self.describer = Describer(model, networks, params, retrieves)
        frozen = frames.Frozen(model.projection, model.topics)
        self.scorer = functools.cache(
            lambda most: SpanScorer(networks, params, frozen, LocalDevices(most))
        )
        self._is_warm = False

    def warm_up(self) -> None:
        if self._is_warm:
            return
        self._is_warm, blank = True, self._blank(1)
        self.scorer(1).start(blank, 0, self.frames_a_part)
        spans = self._spans([(0, 1, 0.0)], blank, 0, 1.0)
        self.describer.start(LocalDevices(1), spans, np.zeros(1, bool))

    def live(self, parts: Iterable[Part], duration: float) -> Iterator[Event]:
        for spans in self.live_spans(parts):
            yield from map(self.describer.event, spans, self.describer.candidates(spans, True))

    def live_spans(self, parts: Iterable[Part]) -> Iterator[list[Span]]:
        """After each part, the spans that have become certain."""
        scorer, size, decode = self.scorer(1), self.frames_a_part, self.settings.decode
        chooser, ranker, recent = self._chooser(decode), self.describer.ranker(), self._blank(0)
        for new, first, end, _ in parts:
            recent = recent.take(slice(-scorer.history, None))
            forgotten = first - len(recent.pooled)
            recent = jax.tree.map(lambda *both: np.r_[both], recent, *scorer.reduced([new], size))
            # At the video's end, the last spans wait for frames that never come.
            due = first + len(new.pooled) + (self.settings.lookahead if end < math.inf else 0)
            while chooser.now < due:
                [scores] = np.asarray(scorer.start(recent, chooser.now - forgotten, size))
                spans = self._spans(self._choose(chooser, scores, decode), recent, forgotten, end)
                yield self.describer.with_retrieved(spans, ranker)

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

    def times(self, scanned: Scanned, decode: Decode) -> np.ndarray:
        video, chosen = scanned.video, self._choose(self._chooser(decode), scanned.scores, decode)
        return self._seconds(chosen, len(video.visual_tokens.pooled), video.duration)

    def events(
        self, videos: Iterable[tuple[str, Any]], decode: Decode
    ) -> Iterator[tuple[str, list[Event]]]:
        for group in chunks(videos, VIDEOS_AT_ONCE):
            spans = {name: self.spans(scanned, decode) for name, scanned in group}
            every = [span for own in spans.values() for span in own]
            events = map(self.describer.event, every, self.describer.candidates(every, False))
            for name, own in spans.items():
                yield name, list(itertools.islice(events, len(own)))

    def spans(self, scanned: Scanned, decode: Decode) -> list[Span]:
        """Of a whole video."""
        video, chosen = scanned.video, self._choose(self._chooser(decode), scanned.scores, decode)
        spans = self._spans(chosen, video.visual_tokens, 0, video.duration)
        return self.describer.with_retrieved(spans, self.describer.ranker())

    def _chooser(self, decode: Decode) -> SpanChooser:
        lengths = span_lengths(self.settings.spans.lengths, self.settings.time.window_frames)
        return SpanChooser(lengths, self.settings.lookahead, 1 - decode.silence, decode.nms)

    def _choose(self, chooser: SpanChooser, scores: np.ndarray, decode: Decode) -> Chosen:
        if decode.prior and self.model.prior is not None:
            scores = with_prior(scores, chooser.now, self.model.prior, decode.prior)
        return chooser.add(scores)

    def _seconds(self, chosen: Chosen, count: int, duration: float) -> np.ndarray:
        """[spans, 2]: their starts and ends, in a video of `count` frames so far."""
        edges = np.array([span[:2] for span in chosen], int).reshape(-1, 2)
        step, from_features = self.settings.time.frame_seconds, self.model.reads.features
        return frames.edge_seconds(edges, max(1, count), duration, step, from_features)

    def _spans(
        self, chosen: Chosen, reduced: VisualTokens, forgotten: int, duration: float
    ) -> list[Span]:
        """`reduced` are the video's frames so far, without the first `forgotten`."""
        spans, window = [], self.settings.time.window_frames
        times = self._seconds(chosen, forgotten + len(reduced.pooled), duration).round(6).tolist()
        for (first, after, score), (start, end) in zip(chosen, times, strict=True):
            so_far = reduced.pooled[: after - forgotten]
            summary = frames.summary(so_far, after - first, self.model.projection, window)
            shown = frames.spread_frames(first, after, self.settings.decoder.span_frames)
            tokens = reduced.take(shown - forgotten)
            spans.append(Span(start, end, score, range(first, after), summary, tokens))
        return spans

    def _blank(self, count: int) -> VisualTokens:
        """So many reduced frames of zeros."""
        model = self.settings.model
        tokens = np.zeros((count, model.queries, model.width), "f2") if model.queries else None
        return VisualTokens(np.zeros((count, self.model.stage.widths.pooled), "f2"), tokens)
