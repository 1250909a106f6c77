"""Gathers each example's tokens or pixels by index. Big arrays would be slow through tf.data."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import numpy as np

from aiem_jax.media.grids import chunks
from aiem_jax.systems.aiem.batch import Batch, Example
from aiem_jax.systems.aiem.configured import Sizes
from aiem_jax.text.tokens import Packed

if TYPE_CHECKING:  # gathering needs no video reader, so benchmarks can run without one
    from aiem_jax.data.token_store import Entry, TokenStore


def batches(
    examples: Iterable[tuple[Entry, int, Example]], rows: int, store: TokenStore, sizes: Sizes
) -> Iterator[Batch]:
    """Batches of `rows` examples, each given with its video's entry and number."""
    settings = store.settings
    with ThreadPoolExecutor(settings.data.readers) as readers:
        for chunk in chunks(examples, rows):
            entries, numbers, made = zip(*chunk, strict=True)
            images = np.stack([example.images for example in made])
            lead = (
                rows,
                images.shape[1] // settings.images_per_segment,
                settings.images_per_segment,
            )
            batch = Batch(
                valid=images.reshape(lead) >= 0,
                videos=np.array(numbers, np.int32),
                retrieves=np.array([example.retrieves for example in made]),
                targets=Packed(*np.stack([example.targets for example in made], 1)),
            )
            if store.from_features or settings.data.store_tokens:
                batch = batch._replace(pooled=np.zeros((*lead, sizes.pooled_width), np.float16))
                if store.has_patches:
                    batch = batch._replace(
                        tokens=np.zeros((*lead, sizes.patches, sizes.token_width), np.float16)
                    )
            else:
                batch = batch._replace(
                    pixels=np.zeros((*lead, *[settings.image_size] * 2, 3), np.uint8)
                )
            list(readers.map(functools.partial(_fill, batch, store), range(rows), entries, images))
            yield batch


def _fill(batch: Batch, store: TokenStore, row: int, entry: Entry, images: np.ndarray) -> None:
    images = images[images >= 0]  # the invalid ones come last
    for part in ("pooled", "tokens", "pixels"):
        if (array := getattr(batch, part)) is not None and len(images):
            into = array[row].reshape(-1, *array.shape[3:])[: len(images)]
            if part == "pixels":
                into[...] = store.pixels(entry, images)
            else:
                np.take(store.array(entry, part), images, 0, into, "clip")
