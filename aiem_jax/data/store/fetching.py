"""Fetches the stored tokens, or the pixels, that the rows of a batch name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from aiem_jax.data.store.buffers import Buffers

if TYPE_CHECKING:  # fetching needs no video reader, so benchmarks can run without one
    from aiem_jax.data.store.device_tokens import DeviceTable
    from aiem_jax.data.store.token_store import Entry, TokenStore


class Fetcher:
    """Reads in threads, which last as long as its `with` block."""

    def __init__(
        self,
        store: TokenStore,
        shapes: Mapping[str, tuple[int, ...]],
        on_devices: Mapping[str, DeviceTable] | None = None,
    ) -> None:
        """`shapes` are one image's, by part: "pooled", "tokens" or "pixels".

        Parts that are `on_devices` are not read here: `Prefetch` has the devices look them up.
        """
        self.store, self.shapes, self.on_devices = store, shapes, on_devices
        self.buffers, self.threads = Buffers(), ThreadPoolExecutor(store.settings.data.readers)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.threads.shutdown()

    def fetch(
        self, entries: Sequence[Entry], images: np.ndarray, lead: tuple[int, ...]
    ) -> dict[str, Any]:
        """Each part as [*lead, *shape], from each entry's images [entries, N].

        An image of -1 gives zeros, and may be followed only by more of them.
        """
        parts: dict[str, Any] = {}
        for part, shape in self.shapes.items():
            if self.on_devices:
                names = [entry.content for entry in entries]
                parts[part] = self.on_devices[part].deferred(names, images, lead)
                continue
            array = self.buffers.empty((*images.shape, *shape), "u1" if part == "pixels" else "f2")
            list(self.threads.map(self._fill, entries, [part] * len(entries), images, array))
            parts[part] = array.reshape(*lead, *shape)
        return parts

    def _fill(self, entry: Entry, part: str, images: np.ndarray, into: np.ndarray) -> None:
        count = np.count_nonzero(images >= 0)
        into[count:] = 0
        if count:
            self.store.read(entry, part, images[:count], into[:count])
