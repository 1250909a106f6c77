"""The writer's training examples: each labelled event's frames, its text and its words."""

import collections
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from aiem_jax.data.order import Order, Positions, random_at
from aiem_jax.data.prepare import Gathered
from aiem_jax.data.splits import Item
from aiem_jax.errors import AiemError
from aiem_jax.events import by_end
from aiem_jax.media.grids import chunks
from aiem_jax.nn.vision_language import VisionLanguageSpec
from aiem_jax.online.spans.composition import SpanComposition
from aiem_jax.online.spans.examples import Labelled
from aiem_jax.online.text_decoder import sentence_length
from aiem_jax.online.vlm.image_tokens import joined
from aiem_jax.online.vlm.prompts import Prompts, Text
from aiem_jax.online.vlm.shown_frames import shown_frames
from aiem_jax.online.vlm.stage import Batch
from aiem_jax.phrases.table import PhraseTable
from aiem_jax.text.vocabulary import one_line


class Example(NamedTuple):
    video: str
    frames: list[int]
    text: Text
    tokens: list[int]


class Examples:
    def __init__(
        self,
        model: SpanComposition,
        labelled: Labelled,
        data: Gathered,
        spec: VisionLanguageSpec,
        prompts: Prompts,
    ) -> None:
        self.settings, self.spec, self.prompts = model.settings, spec, prompts
        self.sources, first = [list[Example]() for _ in data.sources], 0
        for examples, source in zip(self.sources, data.sources, strict=True):
            for item in source:
                examples += self._of_video(item, labelled, first, model.table)
                first += len(item.events)

        every = [example for source in self.sources for example in source]
        if not every:
            raise AiemError("no training video is long enough to have a frame")
        self.order = Order(list(map(len, self.sources)), data.order.repeats, self.settings.seed)
        self.length = sentence_length([example.tokens for example in every], self.settings)
        self.wanted: dict[str, list[int]] = collections.defaultdict(list)
        for example in every:
            self.wanted[example.video] += example.frames

    def batches(
        self, positions: Positions, read: Callable[[str, int], np.ndarray]
    ) -> Iterator[Batch]:
        for chunk in chunks(positions, len(positions.slots)):
            rows = [self.sources[source][index] for source, index in map(self.order.locate, chunk)]
            texts = map(self._partly_hidden, (row.text for row in rows), chunk)
            seen = [joined([read(row.video, n) for n in row.frames], self.spec) for row in rows]
            tokens = [(row.tokens + [-1] * self.length)[: self.length] for row in rows]
            prompts = np.stack(list(map(self.prompts.ids, texts)))
            yield Batch(prompts, np.stack(seen), np.array(tokens, np.int32))

    def _of_video(
        self, item: Item, labelled: Labelled, first: int, table: PhraseTable | None
    ) -> Iterator[Example]:
        """In the order of its file. Its rows of `labelled` begin at `first`."""
        keys, before, made = self.settings.writer, "", {}
        in_time = sorted(enumerate(item.events), key=lambda pair: by_end(pair[1]))
        for row, (number, event) in enumerate(in_time, first):
            retrieved = labelled.retrieved[row, : keys.phrases]
            phrases = [table.phrases[n].text for n in retrieved if table and n >= 0]
            text = Text(before, phrases, labelled.said[row] if labelled.said else "")
            before = sentence = one_line(event.sentence)
            if span := range(*labelled.frames[row]):
                tokens = self.prompts.chat.answer(sentence)
                made[number] = Example(item.id, shown_frames(span, keys.frames), text, tokens)
        return (made[number] for number in sorted(made))

    def _partly_hidden(self, text: Text, position: int) -> Text:
        """So that the writer can do without each part. Speech stays if there are no frames."""
        settings = self.settings
        before, phrases, said = random_at(settings.seed, position).random(3)
        hides_speech = settings.writer.frames and said < settings.spans.stream_dropout
        return Text(
            text.before if before >= settings.spans.stream_dropout else "",
            text.phrases if phrases < settings.retrieval.chance else (),
            "" if hides_speech else text.said,
        )
