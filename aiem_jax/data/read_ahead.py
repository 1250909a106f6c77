"""Grain's threads make the next examples, in order, while earlier ones are used."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from aiem_jax.data.order import Positions

T = TypeVar("T")


def read_ahead(make: Callable[[int], T], keys: range | Positions, threads: int) -> Iterator[T]:
    """`make` of each key. The keys may be any number, since they are looked up by index."""
    import grain  # it imports Orbax, which preparing does not need

    source: Any = keys
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=2 * threads)
    yield from grain.MapDataset.source(source).map(make).to_iter_dataset(options)
