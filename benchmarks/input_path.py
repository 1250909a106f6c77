"""How fast the input path alone delivers the paper's batches, beside a plain copy in memory.

    python benchmarks/input_path.py [--videos 32] [--steps 30] [--folder DIR]

Random tokens are written to a store, 36 MB a video. They are then read as in training, from the
order by position to arrays on the devices. The store is in the page cache, so no disk is measured.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from etils import epath

from aiem_jax.config import load_settings
from aiem_jax.data.order import Order, Positions
from aiem_jax.data.splits import Item
from aiem_jax.data.store.arrays import Made
from aiem_jax.data.store.token_store import Entry, TokenStore
from aiem_jax.data.visual_tokens import VisualTokens
from aiem_jax.events import Event
from aiem_jax.online.time_tokens.examples import Examples
from aiem_jax.online.time_tokens.prepare import Videos
from aiem_jax.online.time_tokens.sampler import Sampler
from aiem_jax.online.time_tokens.stage import sizes_of
from aiem_jax.settings import Settings
from aiem_jax.text.time_tokens import time_format
from aiem_jax.text.vocabulary import Vocabulary
from aiem_jax.train.mesh import make_mesh, place_batch
from aiem_jax.train.prefetch import Prefetch

WARM_UP = 10  # steps


class RandomTokens(TokenStore):
    """The paper's store, filled with no ViT."""

    def __init__(self, folder: str, settings: Settings) -> None:
        super().__init__(epath.Path(folder), settings, from_features=True)
        self.from_features = False

    def _make(self, entries: Sequence[Entry]) -> Made:
        random = np.random.default_rng(0)
        shapes = self.shapes(entries[0]).items()
        made = VisualTokens(
            **{part: random.normal(size=shape).astype("f2") for part, shape in shapes}
        )
        yield from ((entry.content, made) for entry in entries)


def prepared(folder: str, settings: Settings, videos: int) -> Videos:
    entries = {str(n): Entry((), str(n), 120.0) for n in range(videos)}
    tokens = RandomTokens(folder, settings)
    tokens.fill(entries)

    events = [Event(10.0 * n, 10.0 * n + 9, "a man is slicing an onion") for n in range(12)]
    items = [Item(name, e, tuple(events[: 1 + int(name) % 12])) for name, e in entries.items()]
    vocabulary = Vocabulary.learn([events[0].sentence] * 2, 300, time_format(settings.time).bins)
    sampler = Sampler(Examples(settings, vocabulary), items, Order([videos], [1], settings.seed))
    sizes = sizes_of(settings, vocabulary.ids, *sampler.lengths[:2])
    return Videos(sampler, {name: int(name) for name in entries}, tokens, sizes)


def delivered(data: Videos, size: int, steps: int, spare_bytes: int) -> tuple[int, float]:
    """A batch's bytes, and the seconds that one takes."""
    mesh = make_mesh((jax.device_count(), 1, 1))
    positions = Positions(range(WARM_UP + steps), size, range(size))
    rows = data.batches(positions, spare_bytes)
    with Prefetch(place_batch(batch, mesh, size) for batch in rows) as batches:
        for step in positions.steps:
            if step == WARM_UP:
                started = time.perf_counter()
            batch = jax.block_until_ready(batches.get())
        seconds = (time.perf_counter() - started) / steps
    return sum(array.nbytes for array in jax.tree.leaves(batch)), seconds


def copy_rate(size: int) -> float:
    """The best bytes a second between two arrays that are already mapped, on one core or all."""
    source, target, best = np.ones(size, np.uint8), np.ones(size, np.uint8), 0.0
    for threads in [1, os.cpu_count() or 1] * 5:
        with ThreadPoolExecutor(threads) as pool:
            started = time.perf_counter()
            list(pool.map(np.copyto, *(np.array_split(a, threads) for a in (target, source))))
            best = max(best, size / (time.perf_counter() - started))
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--videos", type=int, default=32)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--folder", help="where the store is written; it is removed at the end")
    args = parser.parse_args()
    settings = load_settings("youcook2").override({"train.steps": WARM_UP + args.steps})
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        data = prepared(folder, settings, args.videos)
        paths = {"from the host": 0}
        if jax.default_backend() != "cpu":
            paths["kept on the devices"] = 1 << 60
        for name, spare_bytes in paths.items():
            size, seconds = delivered(data, settings.train.batch_size, args.steps, spare_bytes)
            copied = copy_rate(size)
            print(
                f"{name}: {size / 1e6:.0f} MB a batch at {size / seconds / 1e9:.1f} GB/s, which is "
                f"{size / seconds / copied:.2f} of a memory copy's {copied / 1e9:.1f} GB/s"
            )


if __name__ == "__main__":
    main()
