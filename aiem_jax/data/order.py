"""Which record each training example comes from, as a function of its position alone.

Position = step x batch size + slot. So the step is the only input state, resuming costs the same at
any step, and the batches are the same on any number of hosts. The shuffle is not Grain's, because
packing needs a whole run's order in advance, which takes Grain's shuffle and mix 100 times as long.
"""

import bisect
import hashlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

FEISTEL_ROUNDS = 6


def _half_bits(count: int) -> int:
    return max(2, ((count - 1).bit_length() + 1) // 2)


def _noise(key: str, turn: int, right: int, half: int) -> int:
    hashed = hashlib.blake2b(f"{key}/{turn}/{right}".encode(), digest_size=8).digest()
    return int.from_bytes(hashed) % (1 << half)


def shuffled(index: int, count: int, key: str) -> int:
    """Where a keyed permutation of range(count) sends `index`. It stores nothing, at any size."""
    half = _half_bits(count)
    while True:  # a Feistel network over 4 ** half numbers, repeated until it lands in range
        left, right = divmod(index, 1 << half)
        for turn in range(FEISTEL_ROUNDS):
            left, right = right, left ^ _noise(key, turn, right, half)
        if (index := left << half | right) < count:
            return index


def permutation(count: int, key: str) -> np.ndarray:
    """[count]: `shuffled` of every index, for about the square root of the hashing."""
    half = _half_bits(count)
    left, right = np.divmod(np.arange(4**half), 1 << half)
    for turn in range(FEISTEL_ROUNDS):
        noise = np.array([_noise(key, turn, value, half) for value in range(1 << half)])
        left, right = right, left ^ noise[right]
    network = left << half | right
    indices = network[:count].copy()
    while (outside := indices >= count).any():
        indices[outside] = network[indices[outside]]
    return indices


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

    def __iter__(self) -> Iterator[tuple[int, int]]:
        """`locate` of every position, without end."""
        return map(self.locate, itertools.count())

    def records(self, positions: int) -> np.ndarray:
        """[positions]: `locate` of the first ones, with all sources' records numbered in turn."""
        starts = itertools.accumulate(self.sizes, initial=0)
        epoch = np.concatenate(
            [
                start + np.arange(size * repeats)[::-1] % size
                for start, size, repeats in zip(starts, self.sizes, self.repeats, strict=False)
            ]
        )
        keys = (f"{self.seed}/{number}" for number in range(-(-positions // len(epoch))))
        return np.concatenate([epoch[permutation(len(epoch), key)] for key in keys])[:positions]


@dataclass(frozen=True)
class Positions:
    """Those that one host reads."""

    steps: range  # counted from 0
    batch_size: int
    slots: Sequence[int]  # the rows of each batch that are on its devices

    def __iter__(self) -> Iterator[int]:
        return (step * self.batch_size + slot for step in self.steps for slot in self.slots)

    def __len__(self) -> int:
        return len(self.steps) * len(self.slots)

    def __getitem__(self, index: int) -> int:
        step, slot = divmod(index, len(self.slots))
        return self.steps[step] * self.batch_size + self.slots[slot]


def random_at(seed: int, position: int) -> np.random.Generator:
    """The randomness of one example's augmentation."""
    return np.random.default_rng([seed, position])
