"""Reads a batch's stored tokens on the host: one copy, from the page cache into the batch."""

import collections
import math
import weakref
from collections.abc import Callable
from concurrent.futures import Executor

import numpy as np
from numpy.typing import DTypeLike

ALIGNMENT = 64  # JAX takes such an array as it is on a CPU, and copies any other


class Buffers:
    """Arrays whose memory is used again once nothing refers to them, JAX included.

    New memory would be mapped and zeroed page by page, which takes as long as filling it.
    """

    def __init__(self) -> None:
        self._free: dict[int, list[memoryview]] = collections.defaultdict(list)

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if free := self._free[size]:
            memory = free.pop()
        else:
            raw = np.empty(size + ALIGNMENT, np.uint8)
            memory = raw[-raw.ctypes.data % ALIGNMENT :][:size].data
        flat = np.frombuffer(memory, dtype)  # every view of it keeps it alive
        weakref.finalize(flat, free.append, memory)
        return flat.reshape(shape)


def read_rows(
    read: Callable[[int, np.ndarray, np.ndarray], object],
    images: np.ndarray,
    into: np.ndarray,
    readers: Executor,
) -> None:
    """Fills `into` [B, N, ...] by `read(row, its images, where they go)`, a row to a thread.

    images [B, N] ends in -1 past a video's end, which gives zeros.
    """

    def fill(row: int) -> None:
        count = np.count_nonzero(images[row] >= 0)
        into[row, count:] = 0
        if count:
            read(row, images[row, :count], into[row, :count])

    list(readers.map(fill, range(len(images))))
