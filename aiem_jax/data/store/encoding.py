"""Runs the frozen ViT over many videos: on all local devices, while threads decode the next ones.

A batch holds images of several videos, so short videos fill it as well as long ones.
"""

import collections
import copy
import functools
import itertools
import os
from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from aiem_jax.backbones import pretrained
from aiem_jax.backbones.towers import VisionEncoder
from aiem_jax.data import streams, visual_tokens
from aiem_jax.data.store.arrays import Made, Shapes
from aiem_jax.data.visual_tokens import VisualTokens
from aiem_jax.errors import AiemError
from aiem_jax.nn.sharding import MESH_AXES, spec
from aiem_jax.settings import Settings

CPU_TOKENS, ACCELERATOR_TOKENS = 1024, 16_384  # in one device's part of a batch
BATCHES_IN_FLIGHT = 2  # one is computed while the other is copied in or out
MOST_DECODERS = 16
DECODED_BYTES = 8 << 20  # that a decoder makes in one turn

Images = Generator[np.ndarray, None, None]  # uint8 [H, W, 3] each
Piece = tuple[str, np.ndarray | AiemError | None]  # a video's next image, its failure or its end


class Encoding:
    """What is kept of each image under some settings, and the means to make it."""

    def __init__(self, settings: Settings, patches: bool) -> None:
        self.settings, self.patches = settings, patches

    @property
    def key(self) -> dict[str, Any]:
        """The ViT's part in the name of a store's folder."""
        name = self.settings.vision.name
        pixels = pretrained.read_json(name, "preprocessor_config.json")
        return {
            "vit": pretrained.identity(name),
            "pixels": [pixels["image_mean"], pixels["image_std"]],
            "patches": self.patches,
            **({"streams": streams.identity(self.settings)} if self.settings.model.streams else {}),
        }

    @functools.cached_property
    def _image_shapes(self) -> Shapes:
        return streams.image_shapes(self.settings, self.patches)

    def shapes(self, *lead: int) -> Shapes:
        return {part: (*lead, *shape) for part, shape in self._image_shapes.items()}

    @functools.cached_property
    def encoder(self) -> VisionEncoder:
        settings = self.settings
        return VisionEncoder(
            *pretrained.load_vit(settings.vision.name, settings.image_size), settings.compute
        )

    def run(self, videos: Mapping[str, Images]) -> Made:
        """Each video as soon as it is whole, or the error that its images raised."""
        if not videos:
            return
        rows: dict[str, list[VisualTokens]] = collections.defaultdict(list)
        with closing(self._batches(videos)) as batches:
            for pieces, encoded in batches:
                places = itertools.count()
                for name, piece in pieces:
                    if isinstance(piece, np.ndarray):
                        row = next(places)
                        rows[name].append(jax.tree.map(np.copy, encoded.take(slice(row, row + 1))))
                        continue
                    parts = rows.pop(name, [encoded.take(slice(0))])
                    yield name, piece or jax.tree.map(lambda *all_: np.concatenate(all_), *parts)

    def _batches(
        self, videos: Mapping[str, Images]
    ) -> Generator[tuple[list[Piece], VisualTokens], None, None]:
        devices = np.array(jax.local_devices())
        mesh = Mesh(devices.reshape(-1, *[1] * (len(MESH_AXES) - 1)), MESH_AXES)
        encoder = copy.copy(self.encoder)
        encoder.params = jax.device_put(encoder.params, NamedSharding(mesh, spec()))
        tokens = CPU_TOKENS if devices[0].platform == "cpu" else ACCELERATOR_TOKENS
        size = max(1, tokens // encoder.spec.patches) * len(devices)

        def encode(pieces: list[Piece]) -> tuple[list[Piece], VisualTokens]:
            images = [piece for _, piece in pieces if isinstance(piece, np.ndarray)]
            with jax.set_mesh(mesh):
                return pieces, visual_tokens.encode(encoder, images, size, self.patches)

        running: collections.deque[Future[tuple[list[Piece], VisualTokens]]] = collections.deque()
        turn = max(1, DECODED_BYTES // (3 * self.settings.image_size**2))
        with ThreadPoolExecutor(BATCHES_IN_FLIGHT) as pool, closing(_decoded(videos, turn)) as all_:
            for pieces in _with_images(all_, size):
                running.append(pool.submit(encode, pieces))
                if len(running) > BATCHES_IN_FLIGHT:
                    yield running.popleft().result()
            yield from (batch.result() for batch in running)


def _decoded(videos: Mapping[str, Images], turn: int) -> Generator[Piece, None, None]:
    """Several videos are open at once, and take turns in a fixed order, `turn` images each."""
    waiting, threads = iter(videos), min(MOST_DECODERS, max(2, os.cpu_count() or 1))
    turns: collections.deque[tuple[str, Future[list[np.ndarray]]]] = collections.deque()
    with ExitStack() as opened, ThreadPoolExecutor(threads) as pool:

        def ask(name: str) -> None:
            turns.append((name, pool.submit(list, itertools.islice(videos[name], turn))))

        def begin(count: int) -> None:
            for name in itertools.islice(waiting, count):
                opened.callback(videos[name].close)
                ask(name)

        begin(threads)
        while turns:
            name, asked = turns.popleft()
            try:
                images, failure = asked.result(), None
            except AiemError as error:
                images, failure = [], error
            ended = len(images) < turn
            if ended:
                begin(1)
            else:
                ask(name)
            yield from ((name, image) for image in images)
            if ended:
                yield name, failure


def _with_images(pieces: Iterator[Piece], size: int) -> Iterator[list[Piece]]:
    """Runs of pieces that hold `size` images each. The last may hold fewer."""
    run: list[Piece] = []
    images = 0
    for piece in pieces:
        if isinstance(piece[1], np.ndarray):
            if images == size:
                yield run
                run, images = [], 0
            images += 1
        run.append(piece)
    yield run
