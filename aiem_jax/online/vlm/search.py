"""A span model whose spans are also described by a fine-tuned writer."""

import functools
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
from aiem_jax.online.vlm.prompts import Text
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
    def __init__(self, spans: SpanSearch, encoder: FrameEncoder | None, writer: SpanWriter) -> None:
        """Only `live` and `events` use the encoder, and only if the writer is shown frames."""
        self.spans, self.encoder, self.writer = spans, encoder, writer
        self.settings, self.frames_a_part = spans.settings, spans.frames_a_part
        self.picture_size = encoder.spec.image_size if encoder else 0

    @classmethod
    def load(cls, spans: SpanSearch, export: Export) -> Self:
        assets, weights = WriterAssets.of(export.assets), export.params["writer"]
        writer = SpanWriter(assets, spans.model, weights["decoder"], export.params["adapters"])
        encoder = FrameEncoder(assets.spec, weights, spans.settings) if "vit" in weights else None
        return cls(spans, encoder, writer)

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

        @functools.lru_cache(settings.writer.frames)  # a short span repeats its frames
        def tokens(frame: int) -> np.ndarray:
            assert self.encoder
            return self.encoder.picture(recent.pictures[frame])

        earlier: list[Draft] = []
        for span in itertools.chain.from_iterable(self.spans.live_spans(remembered())):
            inputs = self._text(span, earlier), list(map(tokens, self._shown(span)))
            earlier = list(self._drafts([span], [inputs], live=True))
            yield self.event(earlier[0], settings.writer.trust)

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
            tokens = dict(self.encoder.videos(self.wanted(spans), paths)) if self.encoder else {}
            for name, drafts in self.drafts(spans, lambda name, frame: tokens[name][frame]):  # noqa: B023
                yield name, [self.event(draft, self.settings.writer.trust) for draft in drafts]

    def wanted(self, spans: Mapping[str, Sequence[Span]]) -> dict[str, list[int]]:
        """The frames that each video's spans are shown by."""
        return {name: [n for span in own for n in self._shown(span)] for name, own in spans.items()}

    def drafts(
        self, spans: Mapping[str, Sequence[Span]], read: Read
    ) -> Iterator[tuple[str, list[Draft]]]:
        """Each video's, in any order."""
        by_length = sorted(spans, key=lambda name: len(spans[name]))
        for names in chunks(by_length, VIDEOS_AT_ONCE):
            drafts: dict[str, list[Draft]] = {name: [] for name in names}
            for turn in self._turns({name: spans[name] for name in names}):
                inputs = (
                    (self._text(span, drafts[name]), [read(name, n) for n in self._shown(span)])
                    for name, span in turn
                )
                made = self._drafts([span for _, span in turn], inputs, len(turn) == 1)
                for (name, _), draft in zip(turn, made, strict=True):
                    drafts[name].append(draft)
            yield from drafts.items()

    def event(self, draft: Draft, trust: float) -> Event:
        return self.spans.describer.event(draft.span, pooled(draft.written, draft.own, trust))

    def _shown(self, span: Span) -> list[int]:
        return shown_frames(span.frames, self.settings.writer.frames)

    def _turns(self, spans: Mapping[str, Sequence[Span]]) -> list[list[tuple[str, Span]]]:
        """The spans that can be written at once. One that reads its last sentence has to wait."""
        named = [[(name, span) for span in own] for name, own in spans.items()]
        if not self.writer.prompts.hears:
            return [list(itertools.chain(*named))]
        return [list(filter(None, turn)) for turn in itertools.zip_longest(*named)]

    def _text(self, span: Span, earlier: Sequence[Draft]) -> Text:
        """The last sentence is the writer's own, so that it does not depend on the vote."""
        before = earlier[-1].written.sentences[0] if earlier else ""
        phrases = self.spans.describer.phrases(span, self.settings.writer.phrases)
        return Text(before, phrases, span.said)

    def _drafts(
        self, spans: Sequence[Span], inputs: Iterable[tuple[Text, Sequence[np.ndarray]]], live: bool
    ) -> Iterator[Draft]:
        written = self.writer.candidates(inputs, live)
        return map(Draft, spans, written, self.spans.describer.candidates(spans, live))
