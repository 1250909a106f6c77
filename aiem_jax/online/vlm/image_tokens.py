"""Encodes only the frames that the writer is shown: from videos, or once for the store."""

import collections
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

import jax
import numpy as np

from aiem_jax.backbones.towers import VisionEncoder
from aiem_jax.data import visual_tokens
from aiem_jax.data.prepare import Gathered
from aiem_jax.data.store.arrays import Made, Store
from aiem_jax.data.store.encoding import Encoding, Images
from aiem_jax.data.visual_tokens import VisualTokens
from aiem_jax.errors import AiemError
from aiem_jax.media.video import Video
from aiem_jax.nn.layers import Params
from aiem_jax.nn.runtime import Runtime
from aiem_jax.nn.sharding import to_device
from aiem_jax.nn.vision_language import ImageEncoder, VisionLanguageSpec
from aiem_jax.online.vlm.assets import WriterAssets
from aiem_jax.settings import Settings
from aiem_jax.text.time_tokens import time_format

Wanted = Mapping[str, Collection[int]]  # frames, by video
Tokens = Mapping[int, np.ndarray]  # float16 [M, D] by frame, of one video


def joined(frames: Sequence[np.ndarray], spec: VisionLanguageSpec) -> np.ndarray:
    """float16 [frames x M, D], from any number of frames' tokens."""
    return np.array(frames, np.float16).reshape(-1, spec.decoder.width)


class _AsVit(ImageEncoder):
    """An image's tokens take the place of a ViT's pooled embedding, which is what is kept."""

    def __call__(self, images: jax.Array) -> Any:
        return None, super().__call__(images)[0]


class FrameEncoder(VisionEncoder):
    def __init__(self, spec: VisionLanguageSpec, params: Params, settings: Settings) -> None:
        self.spec, self.settings = spec.vit, settings
        self.vit = _AsVit(spec, Runtime.of(settings.compute))
        self.params = to_device({name: params[name] for name in ("vit", "connector")})

    def picture(self, picture: np.ndarray) -> np.ndarray:
        """uint8 [size, size, 3] -> float16 [M, D]"""
        return visual_tokens.encode(self, [picture], 1, False).pooled[0]

    def videos(self, wanted: Wanted, paths: Mapping[str, str]) -> Iterator[tuple[str, Tokens]]:
        """In any order, on all of this host's devices."""
        frames = {name: sorted(set(own)) for name, own in wanted.items() if own}
        encoding = Encoding(self.settings, False)
        encoding.encoder = self
        with closing(
            encoding.run({n: self._pictures(paths[n], frames[n]) for n in frames})
        ) as made:
            for name, tokens in made:
                if isinstance(tokens, AiemError):
                    raise tokens
                if len(tokens.pooled) < len(frames[name]):
                    raise AiemError(f"{paths[name]} has been cut short since it was first read")
                yield name, dict(zip(frames[name], tokens.pooled, strict=True))

    def _pictures(self, path: str, frames: Sequence[int]) -> Images:
        clock = time_format(self.settings.time)
        with Video(path) as video:
            times = [clock.frame_time(frame, np.inf) for frame in frames]
            yield from video.frames(times, self.spec.image_size)


class FrameStore:
    """A file for each frame, so that other spans and other runs find the frames that they share."""

    def __init__(self, data: Gathered, writer: WriterAssets) -> None:
        self.entries, spec = data.entries, writer.spec
        self.shape = spec.tokens_per_image, spec.decoder.width
        key = {"writer": writer.identity, "pixels": [spec.vit.mean, spec.vit.std]}
        step = data.tokens.settings.time.frame_seconds
        self.store = Store(data.store / "frames", key | {"step": step})

    def read(self, video: str, frame: int) -> np.ndarray:
        return self.store.array(self._name(video, frame), "pooled")

    def fill(
        self, wanted: Wanted, encoder: Callable[[], FrameEncoder], stop: Callable[[], bool] = bool
    ) -> None:
        """All hosts must call it with the same frames. After a `stop`, some are still missing."""
        frames = {self._name(video, n): (video, n) for video, own in wanted.items() for n in own}

        def make(names: Sequence[str]) -> Made:
            missing = collections.defaultdict(list)
            for video, frame in map(frames.__getitem__, names):
                missing[video].append(frame)
            paths = {video: self.entries[video].files[0] for video in missing}
            try:
                for video, made in encoder().videos(missing, paths):
                    yield from ((self._name(video, n), VisualTokens(made[n])) for n in made)
                    if stop():
                        return
            except AiemError as error:  # so that all hosts raise it
                yield "", error

        shapes = {name: {"pooled": self.shape} for name in frames}
        for problem in self.store.fill(shapes, make, "frame").values():
            raise AiemError(problem)

    def _name(self, video: str, frame: int) -> str:
        return f"{self.entries[video].content}-{frame}"
