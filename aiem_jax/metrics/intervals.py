"""Confidence intervals over both videos and seeds.

The variance over videos, or over groups if there are any, is the jackknife's. The variance over
seeds is the sample's. Their sum gets a Student's t with Satterthwaite's degrees of freedom. A
percentile bootstrap would be far too narrow for three seeds or eight groups.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from aiem_jax.metrics.comparison import CONFIDENCE
from aiem_jax.metrics.scores import Array

MOST_BLOCKS = 200  # more units are left out several at a time, which bounds the work


class Estimate(NamedTuple):
    mean: float
    margin: float | None  # half of the interval; None for one seed and no scores by video


def jackknife_weights(units: Sequence[Hashable]) -> Array:
    """[1 + blocks, videos]: all videos, and then all but a block's.

    `units` has an entry for each video. Videos with the same one are not independent, and so are
    left out together.
    """
    numbers = {unit: number for number, unit in enumerate(dict.fromkeys(units))}
    blocks = np.array([numbers[unit] % MOST_BLOCKS for unit in units])
    count = blocks.max() + 1 if blocks.any() else 0
    return (blocks != np.arange(-1, count)[:, None]).astype(np.float64)


def estimate(values: Array) -> Estimate:
    """`values` [seeds, 1 + blocks] are a score, or a difference, under `jackknife_weights`."""
    from scipy.special import stdtrit  # slow to import

    by_seed, by_block = values[:, 0], values[:, 1:].mean(0)
    by_block = by_block[~np.isnan(by_block)]
    mean, parts = float(by_seed.mean()), []  # each part is a variance and its degrees of freedom
    if (seeds := len(by_seed)) > 1:
        parts.append((by_seed.var(ddof=1) / seeds, seeds - 1))
    if (blocks := len(by_block)) > 1:
        parts.append((by_block.var() * (blocks - 1), blocks - 1))
    if not (variance := sum(own for own, _ in parts)):
        return Estimate(mean, 0.0 if parts else None)
    freedom = 1 / sum((own / variance) ** 2 / degrees for own, degrees in parts)
    return Estimate(mean, float(stdtrit(freedom, (1 + CONFIDENCE) / 2) * np.sqrt(variance)))
