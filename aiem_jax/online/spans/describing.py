"""Describes spans: the decoder and retrieval give candidate sentences, and a vote picks one."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from aiem_jax.data.visual_tokens import VisualTokens
from aiem_jax.decode.beam_search import IMPOSSIBLE, Beams
from aiem_jax.decode.consensus import Consensus
from aiem_jax.events import Event
from aiem_jax.media.grids import chunks
from aiem_jax.nn.layers import Params
from aiem_jax.nn.local_devices import LocalDevices
from aiem_jax.nn.runtime import for_search
from aiem_jax.online.retrieval.ranking import Ranker, Retrieved
from aiem_jax.online.retrieval.shortlist import SentenceIndex
from aiem_jax.online.spans.composition import SpanComposition
from aiem_jax.online.spans.decoder import Prompt
from aiem_jax.online.spans.networks import Networks, decoder_variables

T = TypeVar("T")
SHOWN_PHRASES = 5


class Span(NamedTuple):
    start: float
    end: float
    given_at: float
    score: float
    frames: range
    summary: np.ndarray  # [3, P]
    shown: VisualTokens  # the reduced frames that the decoder reads
    said: str  # see `SpanComposition.said`
    retrieved: Retrieved | None = None


class Candidates(NamedTuple):
    """Sentences for one span. See `Consensus.best`."""

    sentences: list[str]
    votes: np.ndarray
    exact: np.ndarray


def in_rows(items: Iterable[T], live: bool) -> Iterator[tuple[LocalDevices, list[T], np.ndarray]]:
    """Batches of one size, each with its devices and with which rows are more than padding."""
    devices = LocalDevices(1 if live else None)
    size = len(devices) * (1 if live else 8 if jax.default_backend() == "cpu" else 64)
    for group in chunks(items, size):
        yield devices, group + group[-1:] * (size - len(group)), np.arange(size) < len(group)


def stutters(sentence: str, count: int) -> bool:
    """Whether it has a run of `count` words twice, as beam search tends to give."""
    words = sentence.lower().split()
    runs = [tuple(words[first : first + count]) for first in range(len(words) - count + 1)]
    return count > 0 and len(set(runs)) < len(runs)


@dataclass(frozen=True)
class SentenceSearch:
    networks: Networks
    length: int

    def __call__(self, weights: Any, prompt: Prompt, active: jax.Array) -> Any:
        (variables, words), decode = weights, self.networks.settings.decode
        arguments = prompt, active, words, decode.beams, self.length, decode.length_penalty
        return self.networks.decoder.apply(variables, *arguments, method="search")


class Describer:
    def __init__(
        self, model: SpanComposition, networks: Networks, params: Params, retrieves: bool
    ) -> None:
        self.model, self.settings = model, model.settings
        self.retrieval = model.retrieval if retrieves else None
        self.search = SentenceSearch(networks, model.sentence_length)
        variables = for_search(decoder_variables(params), networks.runtime)
        self.weights = functools.cache(
            lambda count: LocalDevices(count).replicate((variables, model.vocabulary.words()))
        )
        if own := self.retrieval:
            self.texts = own.table.texts
            self.counts = np.array([phrase.count for phrase in own.table.phrases]).clip(1)
            self.index = SentenceIndex(own.map, own.table.embeddings, self.counts > 0)
            # How often a video's sentence is, word for word, one of another video's.
            shared = [phrase.video is None for phrase in own.table.phrases]
            self.recurrence = self.counts[shared].sum() / self.counts.sum()

    @functools.cached_property
    def consensus(self) -> Consensus:
        return Consensus(self.texts if self.retrieval else [])

    def ranker(self) -> Ranker | None:
        """A new one, for a video's start."""
        own = self.retrieval
        return Ranker(self.counts, own.order, own.tuning, self.settings) if own else None

    def with_retrieved(self, spans: list[Span], ranker: Ranker | None) -> list[Span]:
        """The next spans of the ranker's video."""
        if not (spans and ranker and self.retrieval):
            return spans
        features = self.retrieval.tuning.features(np.stack([span.summary for span in spans]))
        shortlists = self.index.search(features, self.settings.shortlist)
        return [
            span._replace(retrieved=ranker.rank(shortlist, len(span.frames)))
            for span, shortlist in zip(spans, shortlists, strict=True)
        ]

    def candidates(self, spans: Sequence[Span], live: bool) -> Iterator[Candidates]:
        """For each span. Unless they are `live`, all devices take many at a time."""
        for devices, group, active in in_rows(spans, live):
            found = jax.device_get(self.start(devices, group, active))
            for span, *beams in zip(group[: active.sum()], *found, strict=False):
                yield self._candidates(Beams(*beams), span.retrieved)

    def start(self, devices: LocalDevices, spans: Sequence[Span], active: np.ndarray) -> Beams:
        """The decoder's search, without waiting for it."""
        prompt = jax.tree.map(lambda *rows: np.stack(rows), *map(self._prompt, spans))
        return devices.map(self.search, self.weights(len(devices)), prompt, active)

    def event(self, span: Span, candidates: Candidates) -> Event:
        best = self.consensus.best(*candidates) if len(candidates.sentences) > 1 else 0
        sentence, phrases = candidates.sentences[best], self.phrases(span, SHOWN_PHRASES)
        return Event(span.start, span.end, sentence, span.score, phrases, given_at=span.given_at)

    def phrases(self, span: Span, count: int) -> tuple[str, ...]:
        """At most so many of those that were retrieved, best first."""
        rows = span.retrieved.rows[:count] if span.retrieved else ()
        return tuple(self.texts[row] for row in rows)

    def _prompt(self, span: Span) -> Prompt:
        keys = self.settings.retrieval
        fused = np.zeros(self.model.stage.widths.fused, np.float32)
        if span.retrieved and (own := self.retrieval):
            fused[:] = span.retrieved.fused(
                own.table.embeddings, own.map.text_centre, keys.fusion_k
            )
        texts = [*self.phrases(span, keys.prefix_k), *[""] * keys.prefix_k][: keys.prefix_k]
        phrases = self.model.vocabulary.padded(texts, keys.phrase_tokens).ravel()
        features = self.model.projection(span.shown.pooled.astype(np.float32))
        spoken = None if (rows := self.model.spoken([span.said])) is None else rows[0]
        return Prompt(span.summary, fused, phrases, features, span.shown.tokens, spoken)

    def _candidates(self, beams: Beams, retrieved: Retrieved | None) -> Candidates:
        vocabulary, keys = self.model.vocabulary, self.settings.ranking
        scores = np.asarray(beams.scores)
        rows = [row[row != vocabulary.ids.eos] for row in np.asarray(beams.tokens)]
        found = {
            n: vocabulary.decode(rows[n].tolist()) for n in np.flatnonzero(scores > IMPOSSIBLE / 2)
        }
        fluent = [n for n in found if not stutters(found[n], keys.repeated_words)]
        if not (retrieved and self.retrieval and self.retrieval.quotes):
            return Candidates([found[n] for n in [*fluent, *found][:1]], np.ones(1), np.ones(1))
        written = [found[n] for n in fluent]
        quoted = [self.texts[row] for row in retrieved.rows]
        probabilities = keys.decoder_votes * np.exp(scores[fluent])
        evened = retrieved.weights ** (1 - keys.evenness * (1 - self.recurrence))
        votes = np.r_[probabilities, evened / evened.sum()]
        exact = np.r_[probabilities, self.recurrence * retrieved.weights]
        return Candidates(written + quoted, votes, exact)
