"""Augmented frames of an image: as pixels, or as tokens from a pool that is encoded once."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Protocol

import jax
import numpy as np
from etils import epath

from aiem_jax.data.images.image_source import Sample
from aiem_jax.data.images.image_text import ImageText
from aiem_jax.data.store.arrays import Made, Store
from aiem_jax.data.store.encoding import Encoding, Images
from aiem_jax.data.visual_tokens import VisualTokens
from aiem_jax.errors import AiemError
from aiem_jax.media import images
from aiem_jax.media.images import BrokenImageError
from aiem_jax.settings import Settings

IMAGES_A_FILE = 64
MOST_POOL_IMAGES = 10_000_000

Frame = dict[str, np.ndarray]  # by the field of `Batch` that it goes to
Camera = Callable[[np.random.Generator], Frame]  # each call gives another frame of one image


class Views(Protocol):
    def of(self, index: int, sample: Sample) -> Camera:
        """Raises `BrokenImageError`."""


class Pixels:
    def __init__(self, size: int) -> None:
        self.size = size

    def of(self, index: int, sample: Sample) -> Camera:
        image = images.decode(sample.image, self.size)
        return lambda random: {"pixels": images.augmented(image, self.size, random)}


class Blank:
    """Tokens of a pool's shapes that are all zero."""

    def __init__(self, settings: Settings) -> None:
        self.shapes = Encoding(settings, settings.vision.tokens == "patches").shapes()

    def of(self, index: int, sample: Sample) -> Camera:
        return lambda _: {part: np.zeros(shape, np.float16) for part, shape in self.shapes.items()}


class Pool:
    """A few frames of each image. They do not depend on the seed, so runs and stages share them."""

    def __init__(
        self,
        source: ImageText,
        settings: Settings,
        store: epath.Path,
        before_encoding: Callable[[], None] | None = None,
    ) -> None:
        """Stores what is absent or damaged. Hosts share the work, so all must call this."""
        if len(source) > MOST_POOL_IMAGES:
            raise AiemError(
                f"the frames of at most {MOST_POOL_IMAGES:,} images can be stored: set "
                "--config.data.store_tokens=false to encode in each step"
            )
        self.source, self.size, self.count = source, settings.image_size, settings.pretrain.views
        self.encoding = Encoding(settings, settings.vision.tokens == "patches")
        key = {"images": source.stamp, "size": self.size, "views": self.count}
        self.store = Store(store / "pools", key | self.encoding.key)
        names = map(str, range(-(-len(source) // IMAGES_A_FILE)))
        wanted = {name: self.encoding.shapes(len(self._held(name)), self.count) for name in names}
        for problem in self.store.fill(wanted, self._make, "file", before_encoding).values():
            raise AiemError(problem)

    def of(self, index: int, sample: Sample) -> Camera:
        file, row = divmod(index, IMAGES_A_FILE)
        stored = {part: self.store.array(str(file), part)[row] for part in self.encoding.shapes()}
        if not np.isfinite(stored["pooled"]).all():
            raise BrokenImageError("it cannot be decoded")

        def frame(random: np.random.Generator) -> Frame:
            view = random.integers(self.count)
            return {part: views[view] for part, views in stored.items()}

        return frame

    def _held(self, name: str) -> range:
        """The images of a file."""
        return range(len(self.source))[int(name) * IMAGES_A_FILE :][:IMAGES_A_FILE]

    def _make(self, names: Sequence[str]) -> Made:
        broken: set[int] = set()

        def frames(name: str) -> Images:
            for index in self._held(name):
                try:
                    camera = Pixels(self.size).of(index, self.source.read(index))
                except BrokenImageError:
                    broken.add(index)
                    yield from np.zeros((self.count, self.size, self.size, 3), np.uint8)
                else:
                    random = np.random.default_rng(index)
                    yield from (camera(random)["pixels"] for _ in range(self.count))

        with closing(self.encoding.run({name: frames(name) for name in names})) as results:
            for name, made in results:
                if isinstance(made, VisualTokens):
                    made = jax.tree.map(lambda a: a.reshape(-1, self.count, *a.shape[1:]), made)
                    made.pooled[[index in broken for index in self._held(name)]] = np.nan
                yield name, made
