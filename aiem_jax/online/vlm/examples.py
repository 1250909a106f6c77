"""The writer's training examples: each labelled event's frames and its words."""

import collections
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from aiem_jax.backbones.smolvlm import Chat
from aiem_jax.data.order import Order, Positions
from aiem_jax.data.prepare import Gathered
from aiem_jax.data.splits import Item
from aiem_jax.errors import AiemError
from aiem_jax.media.grids import chunks
from aiem_jax.online.settings import OnlineSettings
from aiem_jax.online.spans.examples import frames_of_events
from aiem_jax.online.text_decoder import sentence_length
from aiem_jax.online.vlm.shown_frames import shown_frames
from aiem_jax.online.vlm.stage import Batch
from aiem_jax.text.vocabulary import one_line


class Example(NamedTuple):
    video: str
    frames: list[int]
    tokens: list[int]


class Examples:
    def __init__(self, settings: OnlineSettings, data: Gathered, chat: Chat) -> None:
        def examples_of(item: Item) -> Iterator[Example]:
            for event, (first, after) in zip(
                item.events, frames_of_events(item, data), strict=True
            ):
                if first >= 0:
                    frames = shown_frames(range(first, after), settings.writer.frames)
                    yield Example(item.id, frames, chat.answer(one_line(event.sentence)))

        self.sources = [[e for item in own for e in examples_of(item)] for own in data.sources]
        every = [example for source in self.sources for example in source]
        if not every:
            raise AiemError("no training video is long enough to have a frame")
        self.order = Order(list(map(len, self.sources)), data.order.repeats, settings.seed)
        self.length = sentence_length([example.tokens for example in every], settings)
        self.wanted: dict[str, list[int]] = collections.defaultdict(list)
        for example in every:
            self.wanted[example.video] += example.frames

    def batches(
        self, positions: Positions, read: Callable[[str, int], np.ndarray]
    ) -> Iterator[Batch]:
        for places in chunks(map(self.order.locate, positions), len(positions.slots)):
            rows = [self.sources[source][index] for source, index in places]
            seen = [np.concatenate([read(row.video, n) for n in row.frames]) for row in rows]
            tokens = [(row.tokens + [-1] * self.length)[: self.length] for row in rows]
            yield Batch(np.stack(seen), np.array(tokens, np.int32))
