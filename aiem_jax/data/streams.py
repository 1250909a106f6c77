"""Streams that are computed from a video's pictures, beside the ViT's embedding of each frame."""

import abc
import collections
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from aiem_jax import extensions
from aiem_jax.backbones import pretrained
from aiem_jax.errors import AiemError
from aiem_jax.settings import Settings

if TYPE_CHECKING:  # sizing a model needs no video reader
    from aiem_jax.media.video import Video


class Stream(abc.ABC):
    """Gives each of the model's frames a row of numbers, from the pictures that lead up to it."""

    width: int  # of a row
    size: int = 64  # the side of its pictures, in pixels
    rate: int = 1  # its pictures for each of the model's frames
    version: Any = 0  # any JSON-like value; change it to have stored rows made again

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @abc.abstractmethod
    def __call__(self, pictures: np.ndarray) -> np.ndarray:
        """uint8 [rate + 1, size, size, 3], from the frame before to this one -> [width]."""

    def augment(self, rows: jax.Array, noise: jax.Array) -> jax.Array:
        """A training crop's rows [T, width], varied by four random numbers from 0 to 1."""
        return rows


def streams_of(settings: Settings) -> list[Stream]:
    return [extensions.streams[name](settings) for name in settings.model.stream_names]


def identity(settings: Settings) -> list[Any]:
    """Changes when the streams' rows do."""
    streams = zip(settings.model.stream_names, streams_of(settings), strict=True)
    return [[name, own.version, own.width, own.size, own.rate] for name, own in streams]


def image_shapes(settings: Settings, patches: bool) -> dict[str, tuple[int, ...]]:
    """Of what is kept of each image: "pooled", and its "tokens" if `patches` are wanted."""
    vit = pretrained.vit_spec(settings.vision.name, settings.image_size)
    tokens = {"tokens": (vit.patches, vit.stack.width)} if patches else {}
    width = vit.pooled_width + sum(stream.width for stream in streams_of(settings))
    return {**tokens, "pooled": (width,)}


class StreamReader:
    """Reads one video's frames, and keeps the streams' rows until the ViT has caught up."""

    def __init__(self, settings: Settings) -> None:
        self.streams, self.step = streams_of(settings), settings.time.frame_seconds
        self.rows: collections.deque[np.ndarray] = collections.deque()
        self.frames = 0  # that have been read

    def pictures(
        self, source: "Video", times: Iterable[float], sizes: Sequence[int]
    ) -> Iterator[list[np.ndarray]]:
        """As `Video.pictures`."""
        rate = math.lcm(*(stream.rate for stream in self.streams))
        every = (time - back * self.step / rate for time in times for back in range(rate)[::-1])
        recent: collections.deque[list[np.ndarray]] = collections.deque(maxlen=rate + 1)
        for count, (frame, display) in enumerate(source.on_display(every), 1):
            pictures = source.convert(frame, display, [stream.size for stream in self.streams])
            recent.extend([pictures] * (2 if count == 1 else 1))
            if count % rate == 0:
                self.frames += 1
                if self.streams:
                    self.rows.append(self._row(recent))
                yield source.convert(frame, display, sizes)

    def _row(self, recent: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
        rows = []
        for stream, pictures in zip(self.streams, zip(*recent, strict=True), strict=True):
            row = np.asarray(stream(np.stack(pictures[:: (len(recent) - 1) // stream.rate])), "f2")
            if row.shape != (stream.width,) or not np.isfinite(row).all():
                raise AiemError(
                    f"the stream {type(stream).__name__} must give {stream.width} numbers that "
                    f"are finite in float16, and gave an array of shape {row.shape}"
                )
            rows.append(row)
        return np.concatenate(rows)

    def joined(self, embeddings: np.ndarray) -> np.ndarray:
        """The next frames' embeddings [frames, E], with the streams' rows after each."""
        if not self.streams:
            return embeddings
        rows = [self.rows.popleft() for _ in embeddings]
        width = sum(stream.width for stream in self.streams)
        return np.c_[embeddings, np.array(rows, np.float16).reshape(-1, width)]
