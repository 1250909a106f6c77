"""Whole videos as a trained model reads them, for captioning many at once."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from aiem_jax.backbones.towers import VisionEncoder
from aiem_jax.data.encoding import Encoding, Images
from aiem_jax.data.visual_tokens import VisualTokens
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.media import video
from aiem_jax.media.grids import grids
from aiem_jax.platform.files import PathLike
from aiem_jax.settings import Settings, Time
from aiem_jax.text.time_tokens import time_format


class Encoded(NamedTuple):
    visual_tokens: VisualTokens
    duration: float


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


def stream_end(source: video.Video, frames: int, time: Time) -> float:
    """Once all frames are read. The last segment always lacks one, which shows a model the end."""
    return max(source.end or 0, frames * time.frame_seconds + 1e-3)


def encode_videos(
    paths: Mapping[str, str], settings: Settings, encoder: VisionEncoder, patches: bool
) -> Iterator[tuple[str, Encoded | AiemError]]:
    """With the frames and durations that captioning one at a time would use."""
    time, durations = settings.time, {}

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
            frames = counted(source.frames(times, settings.vision.frame_size))
            yield from grids(frames, settings.vision.grid)
            durations[name] = stream_end(source, count, time) if duration == math.inf else duration

    encoding = Encoding(settings, patches)
    encoding.encoder = encoder
    for name, made in encoding.run({name: images(name) for name in paths}):
        yield name, made if isinstance(made, AiemError) else Encoded(made, durations.pop(name))
