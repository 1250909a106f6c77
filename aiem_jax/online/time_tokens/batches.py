"""Joins examples into batches, and fetches the tokens or pixels that they name."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

import jax
import numpy as np

from aiem_jax.data.store.fetching import Fetcher
from aiem_jax.media.grids import chunks
from aiem_jax.online.time_tokens.batch import Batch, Example
from aiem_jax.online.time_tokens.configured import Sizes

if TYPE_CHECKING:  # gathering needs no video reader, so benchmarks can run without one
    from aiem_jax.data.store.device_tokens import DeviceTable
    from aiem_jax.data.store.token_store import Entry, TokenStore


def batches(
    examples: Iterable[tuple[Entry, int, Example]],
    rows: int,
    store: TokenStore,
    sizes: Sizes,
    on_devices: Mapping[str, DeviceTable] | None = None,
) -> Iterator[Batch]:
    """Batches of `rows` examples, each given with its video's entry and number."""
    settings = store.settings
    shapes = {"pixels": (settings.image_size, settings.image_size, 3)}
    if store.from_features or settings.data.store_tokens:
        tokens = {"tokens": (sizes.patches, sizes.token_width)} if store.has_patches else {}
        shapes = {"pooled": (sizes.pooled_width,), **tokens}  # type: ignore[dict-item]

    with Fetcher(store, shapes, on_devices) as fetcher:
        for chunk in chunks(examples, rows):
            entries, numbers, made = zip(*chunk, strict=True)
            images, targets, retrieves = jax.tree.map(lambda *each: np.stack(each), *made)
            shown = images.reshape(rows, -1, settings.images_per_segment)
            parts = fetcher.fetch(entries, images, shown.shape)
            yield Batch(shown >= 0, np.array(numbers, np.int32), retrieves, targets, **parts)
