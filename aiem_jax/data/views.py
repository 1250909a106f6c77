"""Augmented frames of an image: as pixels, or as tokens from a pool that is encoded once."""

import functools
import logging
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import numpy as np
from etils import epath
from tqdm import tqdm

from aiem_jax.backbones import pretrained
from aiem_jax.backbones.towers import VisionEncoder
from aiem_jax.backbones.weight_import import load_vit
from aiem_jax.data import footage
from aiem_jax.data.image_source import Sample
from aiem_jax.data.image_text import ImageText
from aiem_jax.data.token_store import bytes_per_image
from aiem_jax.errors import AiemError
from aiem_jax.media import images
from aiem_jax.media.grids import chunks
from aiem_jax.media.images import BrokenImageError
from aiem_jax.platform import files, hosts
from aiem_jax.platform.progress import progress
from aiem_jax.settings import Settings

FORMAT, VERSION = "pool of frames", 1  # the version also stands for the augmentation
IMAGES_A_FILE = 64
MOST_POOL_IMAGES = 10_000_000
ON_THE_FLY = "set --config.data.store_tokens=false to encode in each step"
log = logging.getLogger(__name__)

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


class Pool:
    """A few frames of each image. They do not depend on the seed, so runs and stages share them."""

    def __init__(self, source: ImageText, settings: Settings, store: epath.Path) -> None:
        """Stores what is not there yet. Hosts share the work, and all of them must call this."""
        if files.is_remote(store) or len(source) > MOST_POOL_IMAGES:
            raise AiemError(
                f"stored frames need a local data.store and at most {MOST_POOL_IMAGES:,} images: "
                + ON_THE_FLY
            )
        self.source, self.settings, self.count = source, settings, settings.pretrain.views
        self.patches = settings.vision.tokens == "patches"
        self.parts = ["tokens", "pooled"] if self.patches else ["pooled"]
        pixels = pretrained.read_json(settings.vision.name, "preprocessor_config.json")
        key = {
            "images": source.stamp,
            "vit": pretrained.identity(settings.vision.name),
            "pixels": [pixels["image_mean"], pixels["image_std"]],
            "size": settings.image_size,
            "patches": self.patches,
            "views": self.count,
        }
        self.folder = store / "pools" / files.digest(VERSION, key)
        hosts.on_first(
            lambda: files.write_manifest(self.folder / "store.json", FORMAT, VERSION, key)
        )
        self._fill()

    def of(self, index: int, sample: Sample) -> Camera:
        file, row = divmod(index, IMAGES_A_FILE)
        stored = {part: files.load_array(self._path(file, part))[row] for part in self.parts}
        if not np.isfinite(stored["pooled"]).all():
            raise BrokenImageError("it cannot be decoded")

        def frame(random: np.random.Generator) -> Frame:
            view = random.integers(self.count)
            return {part: views[view] for part, views in stored.items()}

        return frame

    def _path(self, file: int, part: str) -> epath.Path:
        return self.folder / f"{file}.{part}.npy"

    def _fill(self) -> None:
        settings, every = self.settings, range(-(-len(self.source) // IMAGES_A_FILE))
        # "pooled" is written last, so it vouches for the tokens.
        todo = [file for file in hosts.share(every) if not self._path(file, "pooled").exists()]
        if missing := sum(hosts.gather(len(todo))):
            frames = min(missing * IMAGES_A_FILE, len(self.source)) * self.count
            size, free = frames * bytes_per_image(settings, self.patches), self._free()
            needed = tqdm.format_sizeof(size, "B")
            if size > free:
                raise AiemError(f"{self.folder} has no room for {needed}: {ON_THE_FLY}")
            log.info("Storing tokens of %d augmented frames: %s in %s", frames, needed, self.folder)
        with ThreadPoolExecutor(settings.data.readers) as readers:
            for file in progress(todo, "encoding", "file"):
                self._write(file, readers)
        hosts.gather(None)

    def _free(self) -> int:
        return min(hosts.gather(shutil.disk_usage(self.folder).free))

    @functools.cached_property
    def _encoder(self) -> VisionEncoder:
        settings = self.settings
        return VisionEncoder(*load_vit(settings.vision.name, settings.image_size), settings.compute)

    def _write(self, file: int, readers: ThreadPoolExecutor) -> None:
        indices = range(len(self.source))[file * IMAGES_A_FILE :][:IMAGES_A_FILE]
        drawn = list(readers.map(self._frames, indices))
        black = [np.zeros((*[self.settings.image_size] * 2, 3), np.uint8)] * self.count
        frames = (frame for views in drawn for frame in views or black)
        batch = footage.batch_size(self._encoder)
        encoded = [
            footage.encode(self._encoder, chunk, batch, self.patches)
            for chunk in chunks(frames, batch)
        ]
        for part in self.parts:
            rows = np.concatenate([getattr(some, part) for some in encoded])
            rows = rows.reshape(len(indices), self.count, *rows.shape[1:])
            rows[[views is None for views in drawn]] = np.nan  # marks a broken image
            files.save_array(self._path(file, part), rows)

    def _frames(self, index: int) -> list[np.ndarray] | None:
        try:
            camera = Pixels(self.settings.image_size).of(index, self.source.read(index))
        except BrokenImageError:
            return None
        random = np.random.default_rng(index)
        return [camera(random)["pixels"] for _ in range(self.count)]
