"""A trained span model, and the ways to feed it: frames as they come, or whole encoded videos."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from aiem_jax.backbones.towers import VisionEncoder
from aiem_jax.data import visual_tokens
from aiem_jax.decode.spans import SpanChooser
from aiem_jax.events import Event
from aiem_jax.media import video
from aiem_jax.media.grids import chunks
from aiem_jax.nn.layers import Params
from aiem_jax.nn.local_devices import LocalDevices
from aiem_jax.settings import Decode
from aiem_jax.systems.encoded import Encoded, ReadsVideos, arrivals, in_bursts
from aiem_jax.systems.spans import frames
from aiem_jax.systems.spans.assets import Assets
from aiem_jax.systems.spans.retrieval import Retriever
from aiem_jax.systems.spans.scoring import SpanScorer
from aiem_jax.systems.spans.settings import SpansSettings
from aiem_jax.systems.spans.wording import Span, Wording
from aiem_jax.text.time_tokens import time_format

VIDEOS_AT_ONCE = 16
SEGMENTS_AHEAD = 16  # of a file; the ViT works on some while the next are decoded
Chosen = Sequence[tuple[int, int, float]]  # see `SpanChooser.add`


class SpanModel(ReadsVideos):
    settings: SpansSettings

    def __init__(
        self,
        assets: Assets,
        params: Params,
        encoder: VisionEncoder | None = None,
        retrieves: bool = True,
    ) -> None:
        super().__init__(assets.settings, assets.reads, encoder, patches=False)
        self.assets, self.params, self.wording = assets, params, Wording(assets, params, retrieves)
        self.scorer = SpanScorer(assets, params, LocalDevices())

    def chooser(self, decode: Decode) -> SpanChooser:
        lookahead = self.settings.lookahead
        return SpanChooser(self.scorer.lengths, lookahead, 1 - decode.silence, decode.nms)

    def events(self, source: video.Video) -> Iterator[Event]:
        """Each event, at most `spans.delay_seconds` of the video after its end."""
        times = time_format(self.settings.time).frame_times(math.inf)
        pictures = source.frames(times, self.settings.vision.frame_size)
        for spans in self.live_spans(source, pictures, 1 if source.urgent else SEGMENTS_AHEAD):
            yield from self.wording.events(spans, live=True)

    def live_spans(
        self, source: video.Video, pictures: Iterable[np.ndarray], ahead: int = 1
    ) -> Iterator[list[Span]]:
        """After each segment of the source's `pictures`, the spans that have become certain."""
        encoder, time = self.require_encoder(), self.settings.time
        scorer = SpanScorer(self.assets, self.params, LocalDevices(1))
        chooser, retriever = self.chooser(self.settings.decode), self.wording.retriever()
        size, rows = time.frames_per_segment, np.zeros((0, len(self.assets.projection.mean)), "f2")
        started = (
            (new, first, end, visual_tokens.start(encoder, new, size, False) if new else None)
            for new, first, end in arrivals(source, pictures, size, time)
        )
        for new, first, end, encoded in in_bursts(started, ahead):
            if first == 0:  # while the ViT works, and so that no event waits for a compiler
                scorer.start([(rows, 0)], size)
                self.wording.warm_up()
            rows = rows[-scorer.history :]
            forgotten = first - len(rows)
            if encoded:
                rows = np.r_[rows, encoded().pooled]
            # At the video's end, the last spans wait for frames that never come.
            while chooser.now < first + len(new) + self.settings.lookahead * (end < math.inf):
                scores = scorer.stretches([(rows, chooser.now - forgotten)], size)[0]
                yield self._spans(chooser.add(scores), rows, forgotten, end, retriever)

    def caption_encoded(
        self, videos: Iterable[tuple[str, Encoded]]
    ) -> Iterator[tuple[str, list[Event]]]:
        """The events that `events` gives, on all of this host's devices."""
        for group in chunks(videos, VIDEOS_AT_ONCE):
            spans = self.spans(group)
            events = iter(self.wording.events([span for own in spans for span in own]))
            for (name, _), own in zip(group, spans, strict=True):
                yield name, list(itertools.islice(events, len(own)))

    def spans(self, videos: Sequence[tuple[str, Encoded]]) -> list[list[Span]]:
        """Of each whole video."""
        return [
            self._spans(
                self.chooser(self.settings.decode).add(scores),
                encoded.visual_tokens.pooled,
                0,
                encoded.duration,
                self.wording.retriever(),
            )
            for (_, encoded), scores in zip(videos, self.scores(videos), strict=True)
        ]

    def scores(self, videos: Sequence[tuple[str, Encoded]]) -> list[np.ndarray]:
        return self.scorer.videos([encoded.visual_tokens.pooled for _, encoded in videos])

    def seconds(self, chosen: Chosen, count: int, duration: float) -> np.ndarray:
        """[spans, 2]: their starts and ends, in a video of `count` frames so far."""
        edges = np.array([span[:2] for span in chosen], int).reshape(-1, 2)
        step = self.settings.time.frame_seconds
        return frames.edge_seconds(edges, max(1, count), duration, step, self.reads.features)

    def _spans(
        self,
        chosen: Chosen,
        rows: np.ndarray,
        forgotten: int,
        duration: float,
        retriever: Retriever | None,
    ) -> list[Span]:
        """`rows` are the video's so far, without the first `forgotten`."""
        spans, window = [], self.settings.time.window_frames
        times = self.seconds(chosen, forgotten + len(rows), duration).tolist()
        for (first, after, score), (start, end) in zip(chosen, times, strict=True):
            so_far = rows[: after - forgotten]
            summary = frames.summary(so_far, after - first, self.assets.projection, window)
            retrieved = self.wording.retrieve(retriever, summary, after - first)
            spans.append(
                Span(round(start, 6), round(end, 6), score, range(first, after), summary, retrieved)
            )
        return spans
