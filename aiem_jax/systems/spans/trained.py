"""A trained span model, and the ways to feed it: frames as they come, or whole encoded videos."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import jax
import numpy as np

from aiem_jax.backbones.towers import VisionEncoder
from aiem_jax.data import feature_rows, visual_tokens
from aiem_jax.decode.spans import SpanChooser
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.media import video
from aiem_jax.media.grids import chunks
from aiem_jax.nn.layers import Params
from aiem_jax.nn.local_devices import LocalDevices
from aiem_jax.platform import files
from aiem_jax.settings import Decode
from aiem_jax.systems.encoded import Encoded, encode_videos, stream_end
from aiem_jax.systems.spans import frames
from aiem_jax.systems.spans.assets import Assets
from aiem_jax.systems.spans.retrieval import Retriever
from aiem_jax.systems.spans.scoring import SpanScorer
from aiem_jax.systems.spans.wording import Span, Wording
from aiem_jax.text.time_tokens import time_format

VIDEOS_AT_ONCE = 16
Chosen = Sequence[tuple[int, int, float]]  # see `SpanChooser.add`


class SpanModel:
    def __init__(
        self,
        assets: Assets,
        params: Params,
        encoder: VisionEncoder | None = None,
        retrieves: bool = True,
    ) -> None:
        self.assets, self.settings, self.params = assets, assets.settings, params
        self.encoder, self.wording = encoder, Wording(assets, params, retrieves)
        self.scorer = SpanScorer(assets, params, LocalDevices())

    def chooser(self, decode: Decode) -> SpanChooser:
        lookahead = self.settings.lookahead
        return SpanChooser(self.scorer.lengths, lookahead, 1 - decode.silence, decode.nms)

    def events(self, source: video.Video) -> Iterator[Event]:
        """Each event, at most `spans.delay_seconds` of the video after its end."""
        encoder, time, device = self._encoder(), self.settings.time, LocalDevices(1)
        scorer = SpanScorer(self.assets, self.params, device)
        chooser, retriever = self.chooser(self.settings.decode), self.wording.retriever()
        size, rows = time.frames_per_segment, np.zeros((0, len(self.assets.projection.mean)), "f2")
        forgotten = 0  # frames before `rows`

        def take(pictures: Sequence[np.ndarray], end: float = math.inf) -> list[Event]:
            nonlocal rows, forgotten
            if pictures:
                rows = np.concatenate(
                    [rows, visual_tokens.encode(encoder, pictures, size, False).pooled]
                )
            count = forgotten + len(rows)
            scores = scorer.stretches([(rows, chooser.now - forgotten)], size)[0]

            def seconds(edge: int) -> float:
                return (
                    end
                    if edge == count and end < math.inf
                    else (edge + 0.5) * time.frame_seconds * (edge > 0)
                )

            spans = self._spans(chooser.add(scores), rows, forgotten, seconds, retriever)
            extra = max(0, len(rows) - scorer.history)
            rows, forgotten = rows[extra:], forgotten + extra
            return self.wording.events(spans, device, 1)

        segment: list[np.ndarray] = []
        stall = None
        try:
            times = time_format(time).frame_times(math.inf)
            for frame in source.frames(times, self.settings.vision.frame_size):
                segment.append(frame)
                if len(segment) == size:
                    yield from take(segment)
                    segment = []
        except video.StalledError as error:  # some streams end no other way
            stall = error
        count = forgotten + len(rows) + len(segment)
        while chooser.now < count + self.settings.lookahead:
            yield from take(segment, stream_end(source, count, time))
            segment = []
        if stall:
            raise stall

    def caption_features(
        self, paths: Iterable[files.PathLike], duration: float | None
    ) -> list[Event]:
        [(_, events)] = self.caption_encoded([("", self.encode_features(paths, duration))])
        return events

    def encode_features(self, paths: Iterable[files.PathLike], duration: float | None) -> Encoded:
        reads = self.assets.reads
        return Encoded(*feature_rows.features_for(reads, paths, duration, self.settings))

    def encode_videos(self, paths: Mapping[str, str]) -> Iterator[tuple[str, Encoded | AiemError]]:
        return encode_videos(paths, self.settings, self._encoder(), False)

    def caption_encoded(
        self, videos: Iterable[tuple[str, Encoded]]
    ) -> Iterator[tuple[str, list[Event]]]:
        """The events that `events` gives, on all of this host's devices."""
        rows = 8 if jax.default_backend() == "cpu" else 64
        for group in chunks(videos, VIDEOS_AT_ONCE):
            spans = [
                self._spans(
                    self.chooser(self.settings.decode).add(scores),
                    encoded.visual_tokens.pooled,
                    0,
                    self.edges(encoded).item,
                    self.wording.retriever(),
                )
                for (_, encoded), scores in zip(group, self.scores(group), strict=True)
            ]
            every = [span for own in spans for span in own]
            events = iter(self.wording.events(every, self.scorer.devices, rows))
            for (name, _), own in zip(group, spans, strict=True):
                yield name, list(itertools.islice(events, len(own)))

    def scores(self, videos: Sequence[tuple[str, Encoded]]) -> list[np.ndarray]:
        return self.scorer.videos([encoded.visual_tokens.pooled for _, encoded in videos])

    def edges(self, encoded: Encoded) -> np.ndarray:
        count, step = max(1, len(encoded.visual_tokens.pooled)), self.settings.time.frame_seconds
        return frames.frame_edges(count, encoded.duration, step, self.assets.reads.features)

    def _spans(
        self,
        chosen: Chosen,
        rows: np.ndarray,
        forgotten: int,
        seconds: Callable[[int], float],
        retriever: Retriever | None,
    ) -> list[Span]:
        spans, window = [], self.settings.time.window_frames
        for first, after, score in chosen:
            so_far = rows[: after - forgotten]
            summary = frames.summary(so_far, after - first, self.assets.projection, window)
            times = round(seconds(first), 6), round(seconds(after), 6)
            retrieved = self.wording.retrieve(retriever, summary, after - first)
            spans.append(Span(*times, score, summary, retrieved))
        return spans

    def _encoder(self) -> VisionEncoder:
        if self.encoder is None:
            raise AiemError("this model was trained on feature files, and cannot read videos")
        return self.encoder
