"""A trained online model, and the ways to feed it: frames as they come, or whole encoded videos."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from aiem_jax.backbones.towers import VisionEncoder
from aiem_jax.data import feature_rows, visual_tokens
from aiem_jax.data.beside import NOTHING, Beside
from aiem_jax.data.streams import StreamReader
from aiem_jax.data.transcripts import Transcript
from aiem_jax.data.visual_tokens import VisualTokens
from aiem_jax.decode.confidence import rescored
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.media import video
from aiem_jax.media.grids import grids
from aiem_jax.online.composition import Composition, Part, Search
from aiem_jax.speech.stream import SpeechStream
from aiem_jax.speech.words import Words
from aiem_jax.systems.encoded import Arrival, Encoded, ReadsVideos, arrivals, in_bursts
from aiem_jax.text.time_tokens import time_format

FRAMES_AHEAD = 64  # of a file; the ViT works on some while the next are decoded


class OnlineCaptioner(ReadsVideos):
    def __init__(
        self, model: Composition, search: Search, encoder: VisionEncoder | None = None
    ) -> None:
        super().__init__(model.settings, model.reads, encoder, model.reads_patches)
        self.model, self.search = model, search

    def beside(
        self, features: Sequence[str], transcript: Transcript | None, duration: float | None
    ) -> tuple[Beside, float]:
        """With the video's duration. If that is not given, the features or the words tell it."""
        streams, transcript = None, transcript or Transcript()
        if self.reads.stream_widths:
            streams = feature_rows.streams_for(self.reads, features, duration, self.settings)
        duration = streams.duration if streams else duration or transcript.end
        is_too_long = self.reads.features and feature_rows.MOST_SECONDS < duration < math.inf
        if is_too_long or not duration > 0:
            raise AiemError(f"{transcript.source} needs words, or a duration, of up to a week")
        return Beside(streams, self.model.speech, transcript.words(duration)), duration

    def joined(self, pictures: Encoded | None, beside: Beside, duration: float) -> Encoded:
        """A whole video, with or without its encoded pictures."""
        if pictures is None:
            rows = VisualTokens(beside.of_shares(duration, self.settings))
            return Encoded(rows, duration, words=beside.words)
        rows = self._joined(pictures.visual_tokens, 0, beside)
        return pictures._replace(visual_tokens=rows, words=beside.words)

    def _joined(self, frames: VisualTokens, first: int, beside: Beside) -> VisualTokens:
        columns = beside.of_frames(first, len(frames.pooled), self.settings)
        return frames._replace(pooled=np.c_[frames.pooled, columns])

    def events(self, source: video.Video, beside: Beside = NOTHING) -> Iterator[Event]:
        """Each event, as soon as the frames that make it final have come."""
        duration = math.inf if self.settings.time.format == "stream" else _duration(source)
        hears_only = self.reads.features and not self.reads.stream_widths
        parts = self._blank_parts(source) if hears_only else self._parts(source, duration)
        for event in self.search.live(self._joined_parts(parts, beside), duration):
            yield rescored(event, self.settings.decode)

    def caption_encoded(
        self, videos: Iterable[tuple[str, Encoded]]
    ) -> Iterator[tuple[str, list[Event]]]:
        """The events that `events` gives, on all of this host's devices."""
        decode = self.settings.decode
        for name, events in self.search.events(self.search.scan(videos), decode):
            yield name, [rescored(event, decode) for event in events]

    def _joined_parts(self, parts: Iterable[Part], beside: Beside) -> Iterator[Part]:
        step = self.settings.time.frame_seconds
        with_words: Iterator[tuple[Part, Words]] = ((part, beside.words) for part in parts)
        if beside.live:
            timed = ((part, _last_frame_time(part, step)) for part in parts)
            # Words are read again when a span that began so long ago is described.
            longest = (
                step * self.settings.time.window_frames + self.model.settings.spans.delay_seconds
            )
            memory = longest + max(self.settings.speech.lead_seconds, SpeechStream.memory(step))
            with_words = beside.live.once_heard(timed, memory)
        for part, words in with_words:
            frames = self._joined(part.visual_tokens, part.first, beside._replace(words=words))
            yield part._replace(visual_tokens=frames, words=words)

    def _blank_parts(self, source: video.Video) -> Iterator[Part]:
        """For a model that reads only speech. The pictures just keep the time."""
        time = self.settings.time
        shown = source.on_display(time_format(time).frame_times(math.inf))
        for new, first, end in arrivals(source, shown, self.search.frames_a_part, time):
            whole_frames = max(1, first + len(new)) * time.frame_seconds
            rows = VisualTokens(np.zeros((len(new), 0), np.float16))
            yield Part(rows, first, end if end == math.inf else min(end, whole_frames))

    def _parts(self, source: video.Video, duration: float) -> Iterator[Part]:
        self.require_encoder()
        time, vision, size = self.settings.time, self.settings.vision, self.search.frames_a_part
        reader, times = StreamReader(self.settings), time_format(time).frame_times(duration)
        sizes = [vision.frame_size, *filter(None, [self.search.picture_size])]
        arriving = arrivals(source, reader.pictures(source, times, sizes), size, time)
        if duration < math.inf:  # a known duration leaves no rest
            arriving = (arrival for arrival in arriving if arrival.end == math.inf)
        started = ((arrival, self._start_encoding(arrival)) for arrival in arriving)
        ahead = 1 if source.urgent else math.ceil(FRAMES_AHEAD / size)
        for (new, first, end), encoded in in_bursts(started, ahead):
            if first == 0:
                self.search.warm_up()  # while the ViT works
            pictures = [picture for _, *larger in new for picture in larger]
            yield Part(encoded().with_streams(reader), first, min(duration, end), pictures)

    def _start_encoding(self, arrival: Arrival[list[np.ndarray]]) -> Callable[[], VisualTokens]:
        grid = self.settings.vision.grid
        images = list(grids((frame for frame, *_ in arrival.frames), grid))
        batch = self.search.frames_a_part // grid**2
        return visual_tokens.start(self.require_encoder(), images, batch, self.patches)


def _last_frame_time(part: Part, step: float) -> float:
    """Infinite for the part that ends a stream."""
    frames = part.first + len(part.visual_tokens.pooled)
    return frames * step if part.duration == math.inf else math.inf


def _duration(source: video.Video) -> float:
    if source.live:
        raise AiemError(
            f"{source.name} is live, and this model needs a video's duration in advance: give it a "
            "file, or train with time.format=stream"
        )
    return video.duration(source.source)  # type: ignore[arg-type]
