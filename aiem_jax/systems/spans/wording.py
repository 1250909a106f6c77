"""Words the chosen spans: the decoder and retrieval offer sentences, and a consensus picks one."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from aiem_jax.decode.beam_search import IMPOSSIBLE, Beams
from aiem_jax.decode.consensus import Consensus
from aiem_jax.events import Event
from aiem_jax.media.grids import chunks
from aiem_jax.nn.layers import Params
from aiem_jax.nn.local_devices import LocalDevices
from aiem_jax.nn.runtime import for_inference
from aiem_jax.settings import Decode
from aiem_jax.systems.spans.assets import Assets
from aiem_jax.systems.spans.retrieval import Retrieved, Retriever
from aiem_jax.systems.spans.writer import Prompt, SentenceWriter

T = TypeVar("T")
SHOWN_PHRASES = 5
DECODER_TRUST = 0.5  # beside retrieval's 1: a decoder of few sentences is too sure of itself


class Span(NamedTuple):
    start: float
    end: float
    score: float
    frames: range
    summary: np.ndarray  # [3, P]
    retrieved: Retrieved | None


class Offer(NamedTuple):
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


@dataclass(frozen=True)
class _Search:
    writer: SentenceWriter
    decode: Decode
    length: int

    def __call__(self, weights: Any, prompt: Prompt, active: jax.Array) -> Any:
        params, words = weights
        arguments = (
            prompt,
            active,
            words,
            self.decode.beams,
            self.length,
            self.decode.length_penalty,
        )
        return self.writer.apply({"params": params}, *arguments, method="search")


class Wording:
    def __init__(self, assets: Assets, params: Params, retrieves: bool) -> None:
        self.assets, self.retrieval = assets, assets.retrieval if retrieves else None
        self.search = _Search(assets.writer(), assets.settings.decode, assets.sentence_length)
        decoder = for_inference(params["decoder"], self.search.writer.runtime)
        self.weights = functools.cache(
            lambda count: LocalDevices(count).replicate((decoder, assets.vocabulary.words()))
        )
        if own := self.retrieval:
            self.texts, self.keys = own.table.texts, own.map.keys(own.table.embeddings)
            self.counts = np.array([phrase.count for phrase in own.table.phrases]).clip(1)
            # How often a video's sentence is, word for word, one of another video's.
            shared = [phrase.video is None for phrase in own.table.phrases]
            self.recurrence = self.counts[shared].sum() / self.counts.sum()

    @functools.cached_property
    def consensus(self) -> Consensus:
        return Consensus(self.texts if self.retrieval else [])

    def retriever(self) -> Retriever | None:
        """A new one, for a video's start."""
        own, k = self.retrieval, self.assets.settings.retrieval.k
        return Retriever(self.counts, own.order, own.tuning, k) if own else None

    def retrieve(
        self, retriever: Retriever | None, summary: np.ndarray, length: int
    ) -> Retrieved | None:
        if retriever is None or (own := self.retrieval) is None:
            return None
        return retriever.retrieve(self.keys @ own.map.queries(own.tuning.looks(summary)), length)

    def events(self, spans: Sequence[Span], live: bool = False) -> list[Event]:
        """One for each span. Unless they are `live`, all devices take many at a time."""
        return list(map(self.event, spans, self.offers(spans, live)))

    def event(self, span: Span, offer: Offer) -> Event:
        best = self.consensus.best(*offer) if len(offer.sentences) > 1 else 0
        rows = span.retrieved.rows[:SHOWN_PHRASES] if span.retrieved else ()
        phrases = tuple(self.texts[row] for row in rows)
        return Event(span.start, span.end, offer.sentences[best], span.score, phrases)

    def offers(self, spans: Sequence[Span], live: bool = False) -> Iterator[Offer]:
        for devices, group, active in in_rows(spans, live):
            prompt = Prompt(*map(np.stack, zip(*map(self._prompt, group), strict=True)))
            found = devices.map(self.search, self.weights(len(devices)), prompt, active)
            for span, *beams in zip(group[: active.sum()], *jax.device_get(found), strict=False):
                yield self._offer(Beams(*beams), span.retrieved)

    def warm_up(self) -> None:
        """Compiles the search for a live span, and does not wait for it to run."""
        shapes = (1, 3, self.assets.projection.basis.shape[1]), (1, self.assets.meaning_width)
        prompt = Prompt(*(np.zeros(shape, np.float32) for shape in shapes))
        LocalDevices(1).map(self.search, self.weights(1), prompt, np.zeros(1, bool))

    def _prompt(self, span: Span) -> tuple[np.ndarray, np.ndarray]:
        meaning = np.zeros(self.assets.meaning_width, np.float32)
        if span.retrieved and (own := self.retrieval):
            meaning[:] = span.retrieved.meaning(own.table.embeddings, own.map.text_centre)
        return span.summary, meaning

    def _offer(self, beams: Beams, retrieved: Retrieved | None) -> Offer:
        vocabulary, used = self.assets.vocabulary, np.asarray(beams.scores) > IMPOSSIBLE / 2
        rows = [row[row != vocabulary.ids.eos] for row in np.asarray(beams.tokens)[used]]
        written = [vocabulary.decode(row.tolist()) for row in rows]
        if not (retrieved and self.retrieval and self.retrieval.quotes):
            return Offer(written[:1], np.ones(1), np.ones(1))
        quoted = [self.texts[row] for row in retrieved.rows]
        probabilities = DECODER_TRUST * np.exp(np.asarray(beams.scores)[used])
        votes = np.r_[probabilities, retrieved.weights]
        exact = np.r_[probabilities, self.recurrence * retrieved.weights]
        return Offer(written + quoted, votes, exact)
