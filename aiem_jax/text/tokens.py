"""Token ids, and targets packed into arrays.

Ids are text first, then unused ones that round the size, then BOS, EOS and the time bins.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

SIZE_MULTIPLE = 128  # suits matrix units, and divides among any likely tensor axis


@dataclass(frozen=True)
class TokenIds:
    text: int  # how many the tokenizer has
    bins: int

    @property
    def size(self) -> int:
        needed = self.text + 2 + self.bins
        return needed + -needed % SIZE_MULTIPLE

    @property
    def first_time(self) -> int:
        return self.size - self.bins

    @property
    def eos(self) -> int:
        return self.first_time - 1

    @property
    def bos(self) -> int:
        return self.first_time - 2


class Packed(NamedTuple):
    """The targets of a video's segments, one after another. All are int32 [..., T].

    Most segments are empty, so this is several times shorter than padding each of them.
    """

    inputs: np.ndarray  # BOS, then the target without its EOS
    labels: np.ndarray
    segments: np.ndarray  # -1 on padding
    positions: np.ndarray  # within the segment's target


def own_target_so_far(targets: Packed) -> Any:
    """bool [B, T, T]: each token sees itself, and those before it in its segment's target."""
    segment = targets.segments
    return (segment[:, :, None] == segment[:, None]) & np.tri(segment.shape[1], dtype=bool)


def pack(targets: Sequence[Sequence[int]], ids: TokenIds, length: int) -> Packed:
    rows = [
        (before, label, segment, position)
        for segment, target in enumerate(targets)
        for position, (before, label) in enumerate(zip([ids.bos, *target], target, strict=False))
    ]
    packed = np.tile(np.array([ids.bos, ids.eos, -1, 0], np.int32), (length, 1))
    packed[: len(rows)] = rows
    return Packed(*packed.T)
