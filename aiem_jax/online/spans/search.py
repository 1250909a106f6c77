"""A trained span model: it scores a video's spans, chooses among them, and describes those."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from aiem_jax.data.visual_tokens import VisualTokens
from aiem_jax.decode.spans import SpanChooser
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.media.grids import chunks
from aiem_jax.nn.layers import Params
from aiem_jax.nn.local_devices import LocalDevices
from aiem_jax.online.composition import Part
from aiem_jax.online.spans import frames
from aiem_jax.online.spans.composition import SpanComposition
from aiem_jax.online.spans.describing import Describer, Span
from aiem_jax.online.spans.head import span_lengths
from aiem_jax.online.spans.networks import Networks
from aiem_jax.online.spans.prior import with_prior
from aiem_jax.online.spans.scoring import VIDEOS_AT_ONCE, Scanned, ScoringSearch
from aiem_jax.settings import Decode
from aiem_jax.speech.words import NO_WORDS, Words

OPERATING_POINTS = {
    "decode.silence": (0.2, 0.3, 0.4, 0.45, 0.5, 0.55, 0.6, 0.66, 0.72, 0.78, 0.85, 0.92, 0.97),
    "decode.prior": (0.0, 0.5, 1.0),
    "decode.nms": (0.15, 0.4, 0.65),
}
Chosen = Sequence[tuple[int, int, float]]  # see `SpanChooser.add`


@dataclass(frozen=True)
class SpanScoring:
    networks: Networks
    count: int

    def __call__(self, weights: Any, reduced: Any, valid: jax.Array) -> jax.Array:
        """[B, count, lookahead + 1, K]: see `SpanChooser.add`. They are as of the last frames."""
        (params, frozen), finder, (rows, length) = weights, self.networks.finder, valid.shape
        frames = self.networks.reduced_frames(frozen, reduced, valid)
        waits, ends = np.arange(finder.lookahead + 1), self.count + finder.lookahead
        seen = jnp.broadcast_to(waits, (rows, ends, len(waits)))
        variables = {"params": params["finder"]}
        outputs: Any = finder.apply(variables, frames, seen)
        last = np.arange(length)[-ends:, None]
        first = last + 1 - span_lengths(finder.lengths, finder.longest)
        scores = jax.nn.sigmoid(outputs[0]) * (valid[:, last] & valid[:, first])[:, :, None]
        return scores[:, np.arange(finder.lookahead, ends)[:, None] - waits, waits]


class SpanSearch(ScoringSearch):
    operating_points = OPERATING_POINTS

    def __init__(self, model: SpanComposition, params: Params, retrieves: bool) -> None:
        if model.settings.decode.prior and model.prior is None:
            raise AiemError("this model has no prior for decode.prior to use: train it again")
        super().__init__(model, params, SpanScoring)
        self.describer = Describer(model, self.networks, params, retrieves)
        self._is_warm = False

    def warm_up(self) -> None:
        if self._is_warm:
            return
        self._is_warm, blank = True, self.blank(1)
        self.scorer(1).start(blank, 0, self.frames_a_part)
        spans = self._spans([(0, 1, 0.0)], blank, 0, 1.0, NO_WORDS)
        self.describer.start(LocalDevices(1), spans, np.zeros(1, bool))

    def live(self, parts: Iterable[Part], duration: float) -> Iterator[Event]:
        for spans in self.live_spans(parts):
            yield from map(self.describer.event, spans, self.describer.candidates(spans, True))

    def live_spans(self, parts: Iterable[Part]) -> Iterator[list[Span]]:
        """After each part, the spans that have become certain."""
        decode = self.settings.decode
        chooser, ranker = self._chooser(decode), self.describer.ranker()
        for scores, recent, forgotten, end, words in self.live_scores(parts):
            chosen = self._choose(chooser, scores, decode)
            spans = self._spans(chosen, recent, forgotten, end, words)
            yield self.describer.with_retrieved(spans, ranker)

    def times(self, scanned: Scanned, decode: Decode) -> np.ndarray:
        video, chosen = scanned.video, self._choose(self._chooser(decode), scanned.scores, decode)
        return self.seconds(chosen, len(video.visual_tokens.pooled), video.duration)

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
        spans = self._spans(chosen, video.visual_tokens, 0, video.duration, video.words)
        return self.describer.with_retrieved(spans, self.describer.ranker())

    def _chooser(self, decode: Decode) -> SpanChooser:
        lengths = span_lengths(self.settings.spans.lengths, self.settings.time.window_frames)
        return SpanChooser(lengths, self.settings.wait, 1 - decode.silence, decode.nms)

    def _choose(self, chooser: SpanChooser, scores: np.ndarray, decode: Decode) -> Chosen:
        if decode.prior and self.model.prior is not None:
            scores = with_prior(scores, chooser.now, self.model.prior, decode.prior)
        return chooser.add(scores[:, : chooser.lookahead + 1])

    def _spans(
        self, chosen: Chosen, reduced: VisualTokens, forgotten: int, duration: float, words: Words
    ) -> list[Span]:
        """`reduced` are the video's frames so far, without the first `forgotten`."""
        spans, window, count = [], self.settings.time.window_frames, forgotten + len(reduced.pooled)
        times = self.seconds(chosen, count, duration)
        each = zip(chosen, times.tolist(), self.model.said(words, times), strict=True)
        for (first, after, score), (start, end), said in each:
            so_far = reduced.pooled[: after - forgotten]
            summary = frames.summary(so_far, after - first, self.model.projection, window)
            shown = frames.spread_frames(first, after, self.settings.decoder.span_frames)
            tokens = reduced.take(shown - forgotten)
            given_at, own = self.given_at(after, count, duration), range(first, after)
            spans.append(Span(start, end, given_at, score, own, summary, tokens, said))
        return spans
