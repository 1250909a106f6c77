"""Videos as a trained model reads them: whole and many at once, or a few frames at a time."""

import abc
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, Protocol, TypeVar, runtime_checkable

import numpy as np

from aiem_jax.backbones.towers import VisionEncoder
from aiem_jax.data import feature_rows
from aiem_jax.data.encoding import Encoding, Images
from aiem_jax.data.input_spec import InputSpec
from aiem_jax.data.visual_tokens import VisualTokens
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.media import video
from aiem_jax.media.grids import grids
from aiem_jax.platform.files import PathLike
from aiem_jax.settings import Settings, Time
from aiem_jax.text.time_tokens import time_format

T = TypeVar("T")


class Encoded(NamedTuple):
    visual_tokens: VisualTokens
    duration: float
    path: str = ""  # of the video, for a model that looks at some frames again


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
        time, vision, ends = self.settings.time, self.settings.vision, {}

        def images(name: str) -> Images:
            duration = math.inf if time.format == "stream" else video.duration(paths[name])
            count = 0

            def counted(frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
                nonlocal count
                for frame in frames:
                    count += 1
                    yield frame

            with video.Video(paths[name]) as source:
                times = time_format(time).frame_times(duration)
                yield from grids(counted(source.frames(times, vision.frame_size)), vision.grid)
                ends[name] = _stream_end(source, count, time) if duration == math.inf else duration

        encoding = Encoding(self.settings, self.patches)
        encoding.encoder = self.require_encoder()
        for name, made in encoding.run({name: images(name) for name in paths}):
            if isinstance(made, AiemError):
                yield name, made
            else:
                yield name, Encoded(made, ends.pop(name), paths[name])


class Arrival(NamedTuple):
    frames: list[np.ndarray]
    first: int  # the number of frames before them
    end: float  # of the video, in seconds; infinite until it has been seen


def arrivals(
    source: video.Video, frames: Iterable[np.ndarray], size: int, time: Time
) -> Iterator[Arrival]:
    """The source's `frames`, as soon as `size` have come, and at last the few that are left.

    Some streams end only by stalling, so that error is raised after the last frames.
    """
    waiting: list[np.ndarray] = []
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
