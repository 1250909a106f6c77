"""Turns a video into what the trained part of the model reads."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from aiem_jax.backbones.towers import VisionEncoder
from aiem_jax.data.streams import StreamReader
from aiem_jax.errors import AiemError
from aiem_jax.media import video
from aiem_jax.media.grids import chunks, grids
from aiem_jax.nn.sharding import spec
from aiem_jax.nn.vit import encode_images
from aiem_jax.settings import Settings
from aiem_jax.text.time_tokens import time_format

TOKENS_A_BATCH = 512  # enough for a CPU's matrix products; more would mostly add padding


class VisualTokens(NamedTuple):
    """Consecutive images of one video, each a frame, a grid of frames or a row of features."""

    pooled: np.ndarray  # float16 [images, E]
    tokens: np.ndarray | None = None  # float16 [images, patches, D], unless only `pooled` is kept

    def take(self, rows: slice | np.ndarray) -> "VisualTokens":
        return jax.tree.map(lambda array: array[rows], self)

    def with_streams(self, reader: StreamReader) -> "VisualTokens":
        return self._replace(pooled=reader.joined(self.pooled))


def image_count(settings: Settings, duration: float) -> int:
    return math.ceil(time_format(settings.time).frame_count(duration) / settings.vision.grid**2)


def images_of(
    source: video.Video,
    settings: Settings,
    times: Iterable[float],
    reader: StreamReader | None = None,
) -> Iterator[np.ndarray]:
    """The `reader` gets the rows of the other streams."""
    reader, vision = reader or StreamReader(settings), settings.vision
    frames = (frame for [frame] in reader.pictures(source, times, [vision.frame_size]))
    return grids(frames, vision.grid)


def every_image(
    path: str, duration: float, settings: Settings, reader: StreamReader | None = None
) -> Generator[np.ndarray, None, None]:
    count, times = 0, time_format(settings.time).frame_times(duration)
    with video.Video(path) as source:
        for image in images_of(source, settings, times, reader):
            count += 1
            yield image
    if count != image_count(settings, duration):
        raise AiemError(f"{path} cannot be decoded to its end at {duration:.2f} s")


def encode(
    encoder: VisionEncoder, images: Sequence[np.ndarray], batch: int, patches: bool
) -> VisualTokens:
    """At most `batch` images. They are padded to that many, so the ViT is compiled once.

    Under `jax.set_mesh`, the mesh's devices share them.
    """
    return start(encoder, images, batch, patches)()


def start(
    encoder: VisionEncoder, images: Sequence[np.ndarray], batch: int, patches: bool
) -> Callable[[], VisualTokens]:
    """Begins to `encode`, and gives the function that waits for the result."""
    padded: Any = np.zeros((batch, encoder.spec.image_size, encoder.spec.image_size, 3), np.uint8)
    for index, image in enumerate(images):
        padded[index] = image
    if not jax.sharding.get_abstract_mesh().empty:
        padded = jax.device_put(padded, spec("batch"))
    tokens, pooled = encode_images(encoder.vit, patches, encoder.params, padded)
    return lambda: jax.device_get(VisualTokens(pooled, tokens)).take(slice(len(images)))


def batch_size(encoder: VisionEncoder) -> int:
    return max(1, TOKENS_A_BATCH // encoder.spec.patches)


def read_video(
    path: str, duration: float, settings: Settings, encoder: VisionEncoder, patches: bool
) -> VisualTokens:
    batch, images = batch_size(encoder), every_image(path, duration, settings)
    parts = [encode(encoder, chunk, batch, patches) for chunk in chunks(images, batch)]
    parts = parts or [encode(encoder, [], batch, patches)]
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)
