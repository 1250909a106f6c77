"""A span model whose spans are also described by a fine-tuned writer."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from aiem_jax.events import Event
from aiem_jax.media.grids import chunks
from aiem_jax.online.composition import Part, Search
from aiem_jax.online.spans.describing import Candidates, Span
from aiem_jax.online.spans.scoring import VIDEOS_AT_ONCE, Scanned
from aiem_jax.online.spans.search import SpanSearch
from aiem_jax.online.vlm.assets import WriterAssets
from aiem_jax.online.vlm.describing import SpanWriter, pooled
from aiem_jax.online.vlm.image_tokens import FrameEncoder
from aiem_jax.online.vlm.shown_frames import RecentFrames, shown_frames
from aiem_jax.settings import Decode
from aiem_jax.systems.encoded import Encoded
from aiem_jax.train.model_folder import Export

Read = Callable[[str, int], np.ndarray]  # a video's name and a frame -> its image tokens [M, D]


class Draft(NamedTuple):
    """A span with the sentences that may become its own."""

    span: Span
    written: Candidates
    own: Candidates  # the span model's


class WriterSearch(Search):
    def __init__(self, spans: SpanSearch, encoder: FrameEncoder, writer: SpanWriter) -> None:
        self.spans, self.encoder, self.writer, self.settings = (
            spans,
            encoder,
            writer,
            spans.settings,
        )
        self.frames_a_part, self.picture_size = spans.frames_a_part, encoder.spec.image_size

    @classmethod
    def load(cls, spans: SpanSearch, export: Export) -> Self:
        assets, weights = WriterAssets.of(export.assets), export.params["writer"]
        writer = SpanWriter(assets, spans.settings, weights["decoder"], export.params["adapters"])
        return cls(spans, FrameEncoder(assets.spec, weights, spans.settings), writer)

    def warm_up(self) -> None:
        self.spans.warm_up()

    def live(self, parts: Iterable[Part], duration: float) -> Iterator[Event]:
        settings, time = self.settings, self.settings.time
        wait = settings.lookahead + time.frames_per_segment
        recent = RecentFrames(settings.writer.frames, time.window_frames, wait)

        def remembered() -> Iterator[Part]:
            for part in parts:
                for picture in part.pictures:
                    recent.add(picture)
                yield part

        for span in itertools.chain.from_iterable(self.spans.live_spans(remembered())):
            shown = self._shown(span)
            tokens = {frame: self.encoder.picture(recent.pictures[frame]) for frame in set(shown)}
            [draft] = self._drafts([span], [np.concatenate([tokens[n] for n in shown])], live=True)
            yield self.event(draft, settings.writer.trust)

    def scan(
        self, videos: Iterable[tuple[str, Encoded]], any_point: bool = False
    ) -> Iterator[tuple[str, Scanned]]:
        return self.spans.scan(videos)

    def times(self, scanned: Scanned, decode: Decode) -> np.ndarray:
        return self.spans.times(scanned, decode)

    def events(
        self, videos: Iterable[tuple[str, Any]], decode: Decode
    ) -> Iterator[tuple[str, list[Event]]]:
        for group in chunks(videos, VIDEOS_AT_ONCE):
            spans = {name: self.spans.spans(scanned, decode) for name, scanned in group}
            paths = {name: scanned.video.path for name, scanned in group}
            tokens = dict(self.encoder.videos(self.wanted(spans), paths))
            for name, drafts in self.drafts(spans, lambda name, frame: tokens[name][frame]):  # noqa: B023
                yield name, [self.event(draft, self.settings.writer.trust) for draft in drafts]

    def wanted(self, spans: Mapping[str, Sequence[Span]]) -> dict[str, list[int]]:
        """The frames that each video's spans are shown by."""
        return {name: [n for span in own for n in self._shown(span)] for name, own in spans.items()}

    def drafts(
        self, spans: Mapping[str, Sequence[Span]], read: Read
    ) -> Iterator[tuple[str, list[Draft]]]:
        """Each video's. Batches run on from one video to the next."""
        tokens = (
            np.concatenate([read(name, frame) for frame in self._shown(span)])
            for name, own in spans.items()
            for span in own
        )
        drafts = self._drafts([span for own in spans.values() for span in own], tokens)
        return ((name, list(itertools.islice(drafts, len(own)))) for name, own in spans.items())

    def event(self, draft: Draft, trust: float) -> Event:
        return self.spans.describer.event(draft.span, pooled(draft.written, draft.own, trust))

    def _shown(self, span: Span) -> list[int]:
        return shown_frames(span.frames, self.settings.writer.frames)

    def _drafts(
        self, spans: Sequence[Span], tokens: Iterable[np.ndarray], live: bool = False
    ) -> Iterator[Draft]:
        written = self.writer.candidates(tokens, live)
        return map(Draft, spans, written, self.spans.describer.candidates(spans, live))
