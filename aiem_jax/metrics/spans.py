"""Matches two lists of spans, at a cost that grows with the pairs that overlap."""

import bisect
import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from aiem_jax.errors import AiemError
from aiem_jax.events import paired_tiou

Cell = tuple[int, int, float]  # a row, a column and their weight


def overlapping(
    first: NDArray[np.float64], second: NDArray[np.float64], most: float = math.inf
) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.float64]]:
    """Of spans [N, 2] and [M, 2]: the row, column and tIoU of each pair that overlaps, in order."""
    # Of two spans that overlap, one starts inside the other. A tie counts in one direction only.
    columns_a, rows_a = _starting_inside(second, first, most, ties=True)
    rows_b, columns_b = _starting_inside(first, second, most, ties=False)
    rows, columns = np.concatenate([rows_a, rows_b]), np.concatenate([columns_a, columns_b])
    _require_at_most(len(rows), most)
    order = np.lexsort([columns, rows])
    rows, columns = rows[order], columns[order]
    return rows, columns, paired_tiou(first[rows], second[columns])


def _starting_inside(
    inner: NDArray[np.float64], outer: NDArray[np.float64], most: float, ties: bool
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The indices of each inner and outer span where the inner one starts inside the outer one."""
    by_start = np.argsort(inner[:, 0])
    by_start = by_start[inner[by_start, 1] > inner[by_start, 0]]  # the others overlap nothing
    starts = inner[by_start, 0]
    firsts = np.searchsorted(starts, outer[:, 0], "left" if ties else "right")
    counts = np.maximum(np.searchsorted(starts, outer[:, 1]) - firsts, 0)
    _require_at_most(counts.sum(), most)
    outers = np.repeat(np.arange(len(outer)), counts)
    within_run = np.arange(len(outers)) - (np.cumsum(counts) - counts)[outers]
    return by_start[firsts[outers] + within_run], outers


def _require_at_most(pairs: int, most: float) -> None:
    if pairs > most:
        raise AiemError(f"more than {most:,} pairs of events overlap")


def best_ordered_total(cells: Iterable[Cell]) -> float:
    """The greatest sum of weights of cells whose rows and columns both rise."""
    # The best total so far that uses no column after columns[n] is totals[n]. Both lists rise.
    columns, totals = [-1], [0.0]
    # A row's columns go from right to left, so that no cell builds on one of its own row.
    for _, column, weight in sorted(cells, key=lambda cell: (cell[0], -cell[1])):
        place = bisect.bisect_left(columns, column)
        total = totals[place - 1] + weight
        if total > totals[bisect.bisect_right(columns, column) - 1]:
            beaten = slice(place, bisect.bisect_right(totals, total))
            columns[beaten], totals[beaten] = [column], [total]
    return totals[-1]
