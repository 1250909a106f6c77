"""Turns a video, or its feature files, into what the trained part of the model reads."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from aiem_jax.backbones.towers import VisionEncoder
from aiem_jax.data.reads import Reads
from aiem_jax.errors import AiemError
from aiem_jax.media import features, video
from aiem_jax.media.grids import chunks, grids
from aiem_jax.nn.vit import encode_images
from aiem_jax.platform import files
from aiem_jax.settings import Settings
from aiem_jax.text.time_tokens import time_format

TOKENS_A_BATCH = 512  # enough for a CPU's matrix products; more would mostly add padding


class Footage(NamedTuple):
    """Consecutive images of one video, each a frame, a grid of frames or a row of features."""

    pooled: np.ndarray  # float16 [images, E]
    tokens: np.ndarray | None = (
        None  # float16 [images, patches, D]; None where only `pooled` is kept
    )

    def take(self, rows: slice) -> "Footage":
        return jax.tree.map(lambda array: array[rows], self)


def image_count(settings: Settings, duration: float) -> int:
    frames = sum(1 for _ in time_format(settings.time).frame_times(duration))
    return math.ceil(frames / settings.vision.grid**2)


def images_of(
    source: video.Video, settings: Settings, times: Iterable[float]
) -> Iterator[np.ndarray]:
    return grids(source.frames(times, settings.vision.frame_size), settings.vision.grid)


def encode(
    encoder: VisionEncoder, images: Sequence[np.ndarray], batch: int, patches: bool
) -> Footage:
    """At most `batch` images. They are padded to that many, so the ViT is compiled once."""
    padded = np.zeros((batch, encoder.spec.image_size, encoder.spec.image_size, 3), np.uint8)
    for index, image in enumerate(images):
        padded[index] = image
    tokens, pooled = encode_images(encoder.vit, patches, encoder.params, padded)
    return jax.device_get(Footage(pooled, tokens)).take(slice(len(images)))


def batch_size(encoder: VisionEncoder) -> int:
    return max(1, TOKENS_A_BATCH // encoder.spec.patches)


def read_video(
    path: str, duration: float, settings: Settings, encoder: VisionEncoder, patches: bool
) -> Footage:
    batch = batch_size(encoder)
    with video.Video(path) as source:
        images = images_of(source, settings, time_format(settings.time).frame_times(duration))
        parts = [encode(encoder, chunk, batch, patches) for chunk in chunks(images, batch)]
    if sum(len(part.pooled) for part in parts) != image_count(settings, duration):
        raise AiemError(f"{path} cannot be decoded to its end at {duration:.2f} s")
    parts = parts or [encode(encoder, [], batch, patches)]
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)


def feature_duration(
    streams: Sequence[np.ndarray], settings: Settings, given: float | None
) -> float:
    rate = settings.data.features_per_second
    duration = given or (len(streams[0]) / rate if rate else None)
    if not duration or not 0 < duration <= 7 * 24 * 3600:
        raise AiemError(
            "feature files need a duration of up to a week: annotate it, or train with "
            "--config.data.features_per_second"
        )
    return duration


def read_features(
    paths: Sequence[str], duration: float | None, settings: Settings
) -> tuple[Footage, float, list[int]]:
    """The streams side by side, the duration, and each stream's width."""
    streams = [stream for path in paths for stream in features.read_streams(path)]
    duration = feature_duration(streams, settings, duration)
    times = list(time_format(settings.time).frame_times(duration))
    if settings.system == "two_stage":  # equal shares of the whole video, each without the next row
        count = max(1, round(duration / settings.time.frame_seconds))
        times = list((np.arange(1, count + 1) - 1e-3) * duration / count)
    widths = [stream.shape[1] for stream in streams]
    return Footage(features.resample(streams, duration, times)), duration, widths


def features_for(
    reads: Reads, paths: Iterable[files.PathLike], duration: float | None, settings: Settings
) -> tuple[Footage, float]:
    """One video's features and duration, if they are what a trained model reads."""
    if not reads.features:
        raise AiemError("this model was trained on videos, and cannot read feature files")
    names, expected = [str(path) for path in paths], list(reads.stream_widths)
    whole, duration, widths = read_features(names, duration, settings)
    if widths != expected:
        raise AiemError(
            f"{', '.join(names)}: streams of widths {widths}, where the model reads {expected}"
        )
    return whole, duration
