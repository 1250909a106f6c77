"""The least time that each row's work could take, at this machine's matrix and memory rates."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from speed_workload import Workload

from aiem_jax.backbones.pretrained import abstract_vit, configured_vit
from aiem_jax.nn.layers import Params
from aiem_jax.online.time_tokens import flops

ADAM_BYTES = 28  # a weight and its two moments are read and written, and its gradient is read


class Cost(NamedTuple):
    """Of a part of a job that must wait for the part before it."""

    flops: float  # in matrix products
    bytes: float  # of weights; activations are taken to be free


class Rates(NamedTuple):
    """A second."""

    flops: float
    bytes: float

    def least_seconds(self, costs: Sequence[Cost]) -> float:
        return sum(max(cost.flops / self.flops, cost.bytes / self.bytes) for cost in costs)


def count(params: Any) -> int:
    return sum(array.size for array in jax.tree.leaves(params))


def bytes_of(params: Any, dtype: str) -> int:
    return count(params) * jax.numpy.dtype(dtype).itemsize


def encode(work: Workload) -> list[Cost]:
    vit = configured_vit(work.settings)
    return [Cost(work.segments * flops.vit_flops(vit), bytes_of(abstract_vit(vit), work.dtype))]


def step(step_flops: float, params: Params) -> list[Cost]:
    return [Cost(step_flops, 0), Cost(0, ADAM_BYTES * count(params))]


def search(text: Params, dtype: str, lengths: np.ndarray, beams: int) -> list[Cost]:
    """Each token reads all of the decoder once, for the hypotheses that are still growing."""
    rows = [(lengths > done).sum() * (beams if done else 1) for done in range(lengths.max())]
    return [Cost(2.0 * own * count(text), bytes_of(text, dtype)) for own in rows]


def decode(work: Workload, params: Params, lengths: np.ndarray) -> list[Cost]:
    settings, sizes, text = work.settings, work.sizes, params["decoder"]["text"]
    # Training does each product three times, but that of the stored tokens only twice.
    first = 2 * work.segments * sizes.patches * sizes.token_width * settings.model.width
    video = (flops.step_flops(settings, sizes, 0) / work.videos + first) / 3
    read = bytes_of(params, work.dtype) - bytes_of(text["embedding"], work.dtype)
    prefixes = Cost(video * len(lengths) / work.segments, read)
    return [prefixes, *search(text, work.dtype, lengths, settings.decode.beams)]
