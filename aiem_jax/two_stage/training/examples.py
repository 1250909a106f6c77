"""Each stage's training examples. An example depends on its position alone, as AIEM's do."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from etils import epath

from aiem_jax.data.order import Order, random_at
from aiem_jax.events import tiou
from aiem_jax.two_stage.assets import Switches
from aiem_jax.two_stage.concepts import concepts_in
from aiem_jax.two_stage.pointer import Choices
from aiem_jax.two_stage.ranking import Candidates, sliding_windows
from aiem_jax.two_stage.segments import padded
from aiem_jax.two_stage.training.corpus import Annotated, Corpus

LEAST_TIOU = 0.3  # a window with less is no match for an event at all
SOFTNESS = 0.05  # a candidate whose tIoU is this much lower is a target with 1/e of the weight

Example = tuple[Any, ...]  # the arguments of a network's `loss`, without their batch axis
Source = Callable[[int], Example]


class Examples:
    """`outputs` are the folders of the earlier stages that this one reads, by network."""

    def __init__(self, corpus: Corpus, outputs: Mapping[str, epath.Path]) -> None:
        self.corpus, self.outputs, self.settings = corpus, outputs, corpus.assets.settings
        self.own = self.settings.two_stage
        self.read = corpus.reader(outputs)
        self.most_events = max(len(video.spans) for video in corpus.videos)
        self.columns = {concept: n for n, concept in enumerate(corpus.assets.facts.concepts)}
        self.columns_of = functools.cache(self._columns_of)
        self.tokens_of = functools.cache(self._tokens_of)

    def by_video(self, make: Callable[..., Example]) -> Source:
        return self._source([[(video,) for video in own] for own in self.corpus.sources], make)

    def by_event(self, make: Callable[..., Example]) -> Source:
        events = [
            [(video, event) for video in own for event in range(len(video.spans))]
            for own in self.corpus.sources
        ]
        return self._source(events, make)

    def _source(self, sources: Sequence[Sequence[Any]], make: Callable[..., Example]) -> Source:
        repeats = [*self.settings.data.repeats, *[1] * len(sources)][: len(sources)]
        order = Order([len(source) for source in sources], repeats, self.settings.seed)

        def example(position: int) -> Example:
            source, index = order.locate(position)
            return make(*sources[source][index], random_at(self.settings.seed, position))

        return example

    def _columns_of(self, sentence: str) -> list[int]:
        return [self.columns[word] for word in concepts_in(sentence) if word in self.columns]

    def _labels(self, sentence: str) -> np.ndarray:
        labels = np.zeros(len(self.columns), np.float32)
        labels[self.columns_of(sentence)] = 1
        return labels

    def _tokens_of(self, sentence: str) -> np.ndarray:
        tokens = self.corpus.assets.vocabulary.encode(sentence)
        return np.array(tokens[: self.settings.decoder.max_tokens], np.int32)

    def _candidates(self, video: Annotated) -> Candidates:
        return Candidates.unpack(self.corpus.output("ranking", self.outputs["ranking"], video.id))

    def concepts(self, video: Annotated, event: int, _: np.random.Generator) -> Example:
        segments = self.read(video.id)
        instances = segments.spread(video.spans[event], self.own.concepts.instances)
        return segments.rows()[instances], self._labels(video.sentences[event])

    def context(self, video: Annotated, _: np.random.Generator) -> Example:
        segments, length = self.read(video.id), self.corpus.longest
        labels, counted = np.zeros((length, len(self.columns)), bool), np.zeros(length, bool)
        for span, sentence in zip(video.spans, video.sentences, strict=True):
            inside = segments.spread(span, 2 * segments.count)
            own = slice(inside[0], inside[-1] + 1)
            labels[own, self.columns_of(sentence)] = counted[own] = True
        return padded(segments.rows(), length), labels, counted

    def ranking(self, video: Annotated, random: np.random.Generator) -> Example:
        """Windows are drawn more often the closer they are to an event."""
        segments = self.read(video.id)
        windows = sliding_windows(segments.count)
        best = tiou(segments.edges[windows], video.spans).max(1, initial=0)
        chances = 0.1 + best**4
        drawn = random.choice(len(windows), self.own.ranking.windows, p=chances / chances.sum())
        targets = np.maximum(0, (best[drawn] - LEAST_TIOU) / (1 - LEAST_TIOU)).astype(np.float32)
        rows, places = segments.rows(), segments.places(segments.edges[windows[drawn]])
        return padded(rows, self.corpus.longest), windows[drawn], places, targets

    def pointer(self, video: Annotated, _: np.random.Generator) -> Example:
        """Each event in turn picks its best free candidate. One that has none is passed over."""
        found, slots = self._candidates(video), self.own.ranking.candidates
        steps = min(self.most_events, self.own.pointer.most_events)
        targets = np.zeros((steps + 1, slots + 1), np.float32)
        picked: list[int] = []
        for overlaps in tiou(video.spans, found.spans):
            overlaps[picked] = -np.inf
            if overlaps.max() >= LEAST_TIOU and len(picked) < steps:
                weights = np.exp((overlaps - overlaps.max()) / SOFTNESS)
                targets[len(picked), : len(weights)] = weights / weights.sum()
                picked.append(int(overlaps.argmax()))
        targets[len(picked), -1] = 1
        choices = Choices.of(found, self.read(video.id), slots)
        return choices, padded(np.array(picked, np.int32), steps, -1), targets

    def caption(
        self, switches: Switches, video: Annotated, event: int, _: np.random.Generator
    ) -> Example:
        """A sentence that is too long is cut, and gets no EOS."""
        length, eos = self.settings.decoder.max_tokens, self.corpus.assets.vocabulary.ids.eos
        tokens = np.append(self.tokens_of(video.sentences[event]), np.int32(eos))[:length]
        return self._view(switches, video, video.spans, event), padded(tokens, length, -1)

    def rewarded(
        self,
        switches: Switches,
        numbers: Mapping[str, int],
        video: Annotated,
        event: int,
        random: np.random.Generator,
    ) -> Example:
        """A view, and its reference's number. After the ranking stage, half are of proposals."""
        spans = video.spans
        if "ranking" in self.outputs and random.random() < 0.5:
            found = self._candidates(video)
            overlaps = tiou(found.spans, spans)
            matches = (overlaps.argmax(1) == event) & (overlaps.max(1) > self.own.reinforce.tiou)
            if (chances := matches * found.scores.astype(np.float64)).any():
                spans = spans.copy()
                spans[event] = found.spans[random.choice(len(chances), p=chances / chances.sum())]
        return self._view(switches, video, spans, event), np.int32(numbers[video.sentences[event]])

    def _view(self, switches: Switches, video: Annotated, spans: np.ndarray, event: int) -> Any:
        said = [self.tokens_of(sentence) for sentence in video.sentences[:event]]
        return self.corpus.assets.viewer(switches).view(self.read(video.id), spans, event, said)
