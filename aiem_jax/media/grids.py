"""Tiles consecutive frames into the images that the ViT sees."""

import itertools
from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np

T = TypeVar("T")


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Lists of `size` items, each given out as soon as it is full. The last may be shorter."""
    iterator = iter(items)
    while chunk := list(itertools.islice(iterator, size)):
        yield chunk


def grids(frames: Iterable[np.ndarray], side: int) -> Iterator[np.ndarray]:
    """Frames [H, W, 3] -> images [side x H, side x W, 3], in reading order.

    Tiles past the video's end are black.
    """
    for tiles in chunks(frames, side * side):
        height, width, _ = tiles[0].shape
        full = np.stack(tiles + [np.zeros_like(tiles[0])] * (side * side - len(tiles)))
        rows = full.reshape(side, side, height, width, 3).swapaxes(1, 2)
        yield rows.reshape(side * height, side * width, 3)
