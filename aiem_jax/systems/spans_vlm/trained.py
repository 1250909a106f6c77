"""A span model with a fine-tuned writer: on frames as they come, or on whole encoded videos."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.media.grids import chunks
from aiem_jax.media.video import Video
from aiem_jax.platform.files import PathLike
from aiem_jax.systems.encoded import Encoded
from aiem_jax.systems.spans.trained import VIDEOS_AT_ONCE, SpanModel
from aiem_jax.systems.spans.wording import Offer, Span
from aiem_jax.systems.spans_vlm.image_tokens import FrameEncoder
from aiem_jax.systems.spans_vlm.settings import SpansVlmSettings
from aiem_jax.systems.spans_vlm.shown_frames import RecentFrames, shown_frames
from aiem_jax.systems.spans_vlm.wording import SpanWriter, pooled
from aiem_jax.text.time_tokens import time_format

Read = Callable[[str, int], np.ndarray]  # a video's name and a frame -> its image tokens [M, D]


class Draft(NamedTuple):
    """A span with the sentences that may become its own."""

    span: Span
    written: Offer
    own: Offer  # the span model's


class SpansVlmModel:
    def __init__(self, spans: SpanModel, encoder: FrameEncoder, writer: SpanWriter) -> None:
        assert isinstance(spans.settings, SpansVlmSettings)
        self.spans, self.encoder, self.writer, self.settings = (
            spans,
            encoder,
            writer,
            spans.settings,
        )
        self.encode_videos, self.encode_features = spans.encode_videos, spans.encode_features

    def events(self, source: Video) -> Iterator[Event]:
        """Each event, at most `spans.delay_seconds` of the video after its end."""
        settings, time = self.settings, self.settings.time
        wait = settings.lookahead + time.frames_per_segment
        recent = RecentFrames(settings.writer.frames, time.window_frames, wait)

        def pictures() -> Iterator[np.ndarray]:
            sizes = settings.vision.frame_size, self.encoder.spec.image_size
            for small, large in source.pictures(time_format(time).frame_times(math.inf), sizes):
                recent.add(large)
                yield small

        for span in itertools.chain.from_iterable(self.spans.live_spans(source, pictures())):
            shown = self.shown(span)
            tokens = {frame: self.encoder.picture(recent.pictures[frame]) for frame in set(shown)}
            [draft] = self._drafts([span], [np.concatenate([tokens[n] for n in shown])], live=True)
            yield self.event(draft, settings.writer.trust)

    def caption_features(self, paths: Iterable[PathLike], duration: float | None) -> list[Event]:
        raise AiemError("this model was trained on videos, and cannot read feature files")

    def caption_encoded(
        self, videos: Iterable[tuple[str, Encoded]]
    ) -> Iterator[tuple[str, list[Event]]]:
        """The events that `events` gives, on all of this host's devices."""
        for group in chunks(videos, VIDEOS_AT_ONCE):
            spans = self.spans_of(group)
            paths = {name: encoded.path for name, encoded in group}
            tokens = dict(self.encoder.videos(self.wanted(spans), paths))
            for name, drafts in self.drafts(spans, lambda name, frame: tokens[name][frame]):  # noqa: B023
                yield name, [self.event(draft, self.settings.writer.trust) for draft in drafts]

    def spans_of(self, videos: Sequence[tuple[str, Encoded]]) -> dict[str, list[Span]]:
        return dict(zip((name for name, _ in videos), self.spans.spans(videos), strict=True))

    def shown(self, span: Span) -> list[int]:
        return shown_frames(span.frames, self.settings.writer.frames)

    def wanted(self, spans: Mapping[str, Sequence[Span]]) -> dict[str, list[int]]:
        """The frames that each video's spans are shown by."""
        return {name: [n for span in own for n in self.shown(span)] for name, own in spans.items()}

    def drafts(
        self, spans: Mapping[str, Sequence[Span]], read: Read
    ) -> Iterator[tuple[str, list[Draft]]]:
        """Each video's. Batches run on from one video to the next."""
        tokens = (
            np.concatenate([read(name, frame) for frame in self.shown(span)])
            for name, own in spans.items()
            for span in own
        )
        drafts = self._drafts([span for own in spans.values() for span in own], tokens)
        return ((name, list(itertools.islice(drafts, len(own)))) for name, own in spans.items())

    def event(self, draft: Draft, trust: float) -> Event:
        return self.spans.wording.event(draft.span, pooled(draft.written, draft.own, trust))

    def _drafts(
        self, spans: Sequence[Span], tokens: Iterable[np.ndarray], live: bool = False
    ) -> Iterator[Draft]:
        written, own = self.writer.offers(tokens, live), self.spans.wording.offers(spans, live)
        return map(Draft, spans, written, own)
