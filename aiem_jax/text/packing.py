"""Packs a batch's targets so that its rows are about equally full.

One video can have eight times the usual number of tokens, and every row would be padded for it. But
a target reads nothing except its own segment's prefix. So groups of rows pool their segments, and
each row takes as many back, chosen to even out the lengths. The loss is the same as without.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aiem_jax.text.tokens import TokenIds, pack

LARGEST_GROUP = 32  # rows; prefixes move only among the devices that hold one group


class Balanced(NamedTuple):
    """Like `Packed`, but a row's S targets come from any videos of its group."""

    inputs: np.ndarray
    labels: np.ndarray
    segments: np.ndarray  # which of the row's `prefixes` a token follows
    positions: np.ndarray
    prefixes: np.ndarray  # int32 [..., S]: each is S x a video's place in the group + its segment


def group_size(rows: int) -> int:
    """Of a batch, or of one of its parts under `train.accumulate`."""
    return max(size for size in range(1, LARGEST_GROUP + 1) if rows % size == 0)


def groups(batch_size: int, parts: int) -> np.ndarray:
    """[groups, G]: rows of the batch. The step takes every `parts`-th row as one part."""
    return np.arange(batch_size).reshape(-1, parts).T.reshape(-1, group_size(batch_size // parts))


def deal(lengths: np.ndarray) -> np.ndarray:
    """The targets' lengths in N groups [N, G, S] -> each row's `prefixes` [N, G, S].

    The longest target that is left goes to the emptiest row that still has a place.
    """
    count, rows, segments = lengths.shape
    extra = lengths.reshape(count, -1) - 1  # every row has S EOS tokens, whatever else it takes
    loads, taken = np.zeros((2, count, rows), np.int32)
    prefixes, group = np.empty(lengths.shape, np.int32), np.arange(count)
    for target in np.argsort(-extra, kind="stable").T:
        row = np.where(taken < segments, loads, np.iinfo(np.int32).max).argmin(1)
        prefixes[group, row, taken[group, row]] = target
        loads[group, row] += extra[group, target]
        taken[group, row] += 1
    return prefixes


def fullest_row(lengths: np.ndarray) -> int:
    """The most tokens that `deal` gives to any row of these groups [N, G, S]."""
    flat = lengths.reshape(len(lengths), 1, -1)
    return int(np.take_along_axis(flat, deal(lengths), 2).sum(2).max())


def pack_group(
    videos: Sequence[Sequence[Sequence[int]]], ids: TokenIds, length: int
) -> list[Balanced]:
    """A row for each of a group's videos, which are given as their S targets."""
    pooled = [target for video in videos for target in video]
    lengths = np.reshape([len(target) for target in pooled], (1, len(videos), -1))
    return [
        Balanced(*pack([pooled[index] for index in prefixes], ids, length), prefixes)
        for prefixes in deal(lengths)[0]
    ]
