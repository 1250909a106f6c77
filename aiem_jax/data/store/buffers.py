"""Memory for large batches, which is mapped once and then passed from step to step."""

import collections
import math
import weakref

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
