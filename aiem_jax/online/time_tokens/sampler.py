"""The examples of any training step, and the one length that all their targets are packed to.

Targets are packed into rows of one length, so the step compiles once. The step executes about 1.1
times its useful FLOPs (`pytest -s tests/online/time_tokens/test_packing.py -k flops`). A run of
over 16 million examples pads its rows instead. The 5% of crops with the most target tokens train on
only some of their segments.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from aiem_jax.data.order import Order, random_at
from aiem_jax.data.splits import Item
from aiem_jax.online.time_tokens.batch import Example
from aiem_jax.online.time_tokens.examples import PACKED_MULTIPLE, Examples, Timeline
from aiem_jax.text import packing

MOST_SURVEYED_POSITIONS = 1 << 24  # a longer run pads every row for the longest video
SURVEYED_AT_ONCE = 1 << 21  # targets


class Sampler:
    def __init__(self, examples: Examples, items: Sequence[Item], order: Order) -> None:
        """`items` are those of all of the order's sources, in turn."""
        self.examples, self.items, self.order = examples, items, order
        self.timelines = [Timeline(item.events, item.entry.duration) for item in items]
        self.starts = list(itertools.accumulate(order.sizes, initial=0))
        self.lengths = examples.lengths(self.timelines)
        balanced = self._balanced_length()
        self.balances = balanced < self.lengths.packed
        if self.balances:
            self.lengths = self.lengths._replace(packed=balanced)

    def _balanced_length(self) -> int:
        """The fullest row of the whole run. Its batches are known, so none can ever overflow."""
        time, train = self.examples.settings.time, self.examples.settings.train
        positions = train.steps * train.batch_size
        if time.format == "stream" or not time.online or positions > MOST_SURVEYED_POSITIONS:
            return self.lengths.packed
        lengths = np.array(self.lengths.segments, np.int32)
        rows = packing.groups(train.batch_size, train.accumulate)
        groups = self.order.records(positions).reshape(train.steps, -1)[:, rows]
        groups = groups.reshape(-1, rows.shape[1])
        pieces = np.array_split(groups, 1 + positions * time.segments // SURVEYED_AT_ONCE)
        fullest = max(packing.fullest_row(lengths[piece]) for piece in pieces)
        return fullest + -fullest % PACKED_MULTIPLE

    def rows(self, step: int, batch_size: int, slots: Sequence[int]) -> list[tuple[Item, Example]]:
        """Some rows of a step's batch."""
        settings, length = self.examples.settings, self.lengths.packed

        def at(slot: int) -> tuple[int, np.random.Generator]:
            source, index = self.order.locate(position := step * batch_size + slot)
            return self.starts[source] + index, random_at(settings.seed, position)

        if not self.balances:
            return [
                (self.items[index], self.examples.make(self.timelines[index], length, random))
                for index, random in map(at, slots)
            ]
        made = {}
        for group in packing.groups(batch_size, settings.train.accumulate).tolist():
            if set(group).isdisjoint(slots):
                continue
            indices, randoms = zip(*map(at, group), strict=True)
            videos = [self.timelines[index] for index in indices]
            images, targets, coins = zip(*map(self.examples.draw, videos, randoms), strict=True)
            packed = packing.pack_group(targets, self.examples.vocabulary.ids, length)
            for slot, index, example in zip(
                group, indices, map(Example, images, packed, coins), strict=True
            ):
                made[slot] = self.items[index], example
        return [made[slot] for slot in slots]
