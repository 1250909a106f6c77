"""Videos as a trained model reads them: whole and many at once, or a few frames at a time."""

import abc
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Generic, NamedTuple, Protocol, TypeVar, runtime_checkable

from aiem_jax.backbones.towers import VisionEncoder
from aiem_jax.data import feature_rows
from aiem_jax.data.input_spec import InputSpec
from aiem_jax.data.prepare import Gathered
from aiem_jax.data.store.encoding import Encoding, Images
from aiem_jax.data.streams import StreamReader
from aiem_jax.data.visual_tokens import VisualTokens, images_of
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.media import video
from aiem_jax.platform.files import PathLike
from aiem_jax.settings import Settings, Time
from aiem_jax.speech.words import NO_WORDS, Words
from aiem_jax.text.time_tokens import time_format

T = TypeVar("T")


class Encoded(NamedTuple):
    visual_tokens: VisualTokens
    duration: float
    path: str = ""  # of the video, for a model that looks at some frames again
    words: Words = NO_WORDS


def stored_video(data: Gathered, name: str) -> Encoded:
    entry, tokens = data.entries[name], data.tokens
    path = "" if data.reads.features else entry.files[0]
    return Encoded(tokens.visual_tokens(entry), entry.duration, path, tokens.words(entry))


@runtime_checkable
class CaptionsInBatches(Protocol):
    """A model that has these methods is evaluated on all devices, many videos at a time."""

    def encode_videos(self, paths: Mapping[str, str]) -> Iterator[tuple[str, Encoded | AiemError]]:
        """By name, in any order."""

    def encode_features(self, paths: Iterable[PathLike], duration: float | None) -> Encoded: ...

    def caption_encoded(
        self, videos: Iterable[tuple[str, Encoded]]
    ) -> Iterator[tuple[str, list[Event]]]:
        """By name, in any order."""


class ReadsVideos(abc.ABC):
    """What is the same in every model that reads a frozen ViT's tokens, or feature files."""

    def __init__(
        self, settings: Settings, reads: InputSpec, encoder: VisionEncoder | None, patches: bool
    ) -> None:
        self.settings, self.reads, self.encoder, self.patches = settings, reads, encoder, patches

    def require_encoder(self) -> VisionEncoder:
        if self.encoder is None:
            raise AiemError("this model was trained on feature files, and cannot read videos")
        return self.encoder

    @abc.abstractmethod
    def caption_encoded(
        self, videos: Iterable[tuple[str, Encoded]]
    ) -> Iterator[tuple[str, list[Event]]]:
        """By name, in any order."""

    def caption_features(self, paths: Iterable[PathLike], duration: float | None) -> list[Event]:
        [(_, events)] = self.caption_encoded([("", self.encode_features(paths, duration))])
        return events

    def encode_features(self, paths: Iterable[PathLike], duration: float | None) -> Encoded:
        return Encoded(*feature_rows.features_for(self.reads, paths, duration, self.settings))

    def encode_videos(self, paths: Mapping[str, str]) -> Iterator[tuple[str, Encoded | AiemError]]:
        """With the frames and durations that captioning one at a time would use."""
        settings, time, ends = self.settings, self.settings.time, {}
        readers = {name: StreamReader(settings) for name in paths}

        def images(name: str) -> Images:
            duration = math.inf if time.format == "stream" else video.duration(paths[name])
            times, reader = time_format(time).frame_times(duration), readers[name]
            with video.Video(paths[name]) as source:
                yield from images_of(source, settings, times, reader)
                if duration == math.inf:
                    duration = _stream_end(source, reader.frames, time)
                ends[name] = duration

        encoding = Encoding(self.settings, self.patches)
        encoding.encoder = self.require_encoder()
        for name, made in encoding.run({name: images(name) for name in paths}):
            if isinstance(made, AiemError):
                yield name, made
            else:
                yield name, Encoded(made.with_streams(readers[name]), ends.pop(name), paths[name])


class Arrival(NamedTuple, Generic[T]):
    frames: list[T]
    first: int  # the number of frames before them
    end: float  # of the video, in seconds; infinite until it has been seen


def arrivals(
    source: video.Video, frames: Iterable[T], size: int, time: Time
) -> Iterator[Arrival[T]]:
    """The source's `frames`, as soon as `size` have come, and at last the few that are left.

    Some streams end only by stalling, so that error is raised after the last frames.
    """
    waiting: list[T] = []
    first, stall = 0, None
    try:
        for frame in frames:
            waiting.append(frame)
            if len(waiting) == size:
                yield Arrival(waiting, first, math.inf)
                waiting, first = [], first + size
    except video.StalledError as error:
        stall = error
    yield Arrival(waiting, first, _stream_end(source, first + len(waiting), time))
    if stall:
        raise stall


def in_bursts(items: Iterable[T], count: int) -> Iterator[T]:
    """Takes `count` at a time before it gives them. A video's error comes after those before it."""
    taken: list[T] = []
    try:
        for item in items:
            taken.append(item)
            if len(taken) == count:
                yield from taken
                taken = []
    except AiemError:
        yield from taken
        raise
    yield from taken


def _stream_end(source: video.Video, frames: int, time: Time) -> float:
    """Once all frames are read. The last segment always lacks one, which shows a model the end."""
    return max(source.end or 0, frames * time.frame_seconds + 1e-3)
