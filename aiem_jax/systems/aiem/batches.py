"""Joins examples into batches, and fetches the tokens or pixels that they name."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from aiem_jax.data.buffers import Buffers
from aiem_jax.media.grids import chunks
from aiem_jax.systems.aiem.batch import Batch, Example
from aiem_jax.systems.aiem.configured import Sizes

if TYPE_CHECKING:  # gathering needs no video reader, so benchmarks can run without one
    from aiem_jax.data.device_tokens import DeviceTable
    from aiem_jax.data.token_store import Entry, TokenStore


def batches(
    examples: Iterable[tuple[Entry, int, Example]],
    rows: int,
    store: TokenStore,
    sizes: Sizes,
    on_devices: Mapping[str, DeviceTable] | None = None,
) -> Iterator[Batch]:
    """Batches of `rows` examples, each given with its video's entry and number.

    Parts that are `on_devices` are not read here: `Prefetch` has the devices look them up.
    """
    settings, buffers = store.settings, Buffers()
    shapes = {"pixels": (settings.image_size, settings.image_size, 3)}
    if store.from_features or settings.data.store_tokens:
        tokens = {"tokens": (sizes.patches, sizes.token_width)} if store.has_patches else {}
        shapes = {"pooled": (sizes.pooled_width,), **tokens}  # type: ignore[dict-item]

    def fill(entry: Entry, part: str, images: np.ndarray, into: np.ndarray) -> None:
        count = np.count_nonzero(images >= 0)  # those past the video's end come last
        into[count:] = 0
        if count:
            store.read(entry, part, images[:count], into[:count])

    with ThreadPoolExecutor(settings.data.readers) as readers:
        for chunk in chunks(examples, rows):
            entries, numbers, made = zip(*chunk, strict=True)
            images, targets, retrieves = jax.tree.map(lambda *each: np.stack(each), *made)
            shown = images.reshape(rows, -1, settings.images_per_segment)
            parts: dict[str, Any] = {}
            for part, shape in shapes.items():
                if on_devices:
                    parts[part] = on_devices[part].deferred([e.content for e in entries], shown)
                    continue
                array = buffers.empty((*images.shape, *shape), "u1" if part == "pixels" else "f2")
                list(readers.map(fill, entries, [part] * rows, images, array))
                parts[part] = array.reshape(*shown.shape, *shape)
            yield Batch(shown >= 0, np.array(numbers, np.int32), retrieves, targets, **parts)
