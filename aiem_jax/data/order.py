"""Which record each training example comes from, as a function of its position alone.

Position = step x batch size + slot. So the step is the only input state, resuming costs the same at
any step, and the batches are the same on any number of hosts.
"""

import bisect
import hashlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

FEISTEL_ROUNDS = 6


def shuffled(index: int, count: int, key: str) -> int:
    """Where a keyed permutation of range(count) sends `index`. It stores nothing, at any size."""
    half = max(2, ((count - 1).bit_length() + 1) // 2)
    while True:  # a Feistel network over 4 ** half numbers, repeated until it lands in range
        left, right = divmod(index, 1 << half)
        for turn in range(FEISTEL_ROUNDS):
            noise = hashlib.blake2b(f"{key}/{turn}/{right}".encode(), digest_size=8).digest()
            left, right = right, (left ^ int.from_bytes(noise)) % (1 << half)
        if (index := left << half | right) < count:
            return index


@dataclass(frozen=True)
class Order:
    sizes: Sequence[int]  # of each source
    repeats: Sequence[int]  # passes over each source in one epoch
    seed: int

    def locate(self, position: int) -> tuple[int, int]:
        """The source, and the record in it."""
        counts = (size * repeats for size, repeats in zip(self.sizes, self.repeats, strict=True))
        ends = list(itertools.accumulate(counts))
        epoch, index = divmod(position, ends[-1])
        index = shuffled(index, ends[-1], f"{self.seed}/{epoch}")
        source = bisect.bisect_right(ends, index)
        return source, (ends[source] - 1 - index) % self.sizes[source]


@dataclass(frozen=True)
class Positions:
    """Those that one host reads."""

    steps: range  # counted from 0
    batch_size: int
    slots: Sequence[int]  # the rows of each batch that are on its devices

    def __iter__(self) -> Iterator[int]:
        return (step * self.batch_size + slot for step in self.steps for slot in self.slots)


def random_at(seed: int, position: int) -> np.random.Generator:
    """The randomness of one example's augmentation."""
    return np.random.default_rng([seed, position])
