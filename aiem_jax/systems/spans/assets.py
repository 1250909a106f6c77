"""Everything about a span model but its weights."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from aiem_jax.data.input_spec import InputSpec
from aiem_jax.keys import from_dict
from aiem_jax.nn.runtime import Runtime
from aiem_jax.nn.text import TextSpec
from aiem_jax.phrases.table import PhraseTable
from aiem_jax.systems.spans import networks
from aiem_jax.systems.spans.finder import SpanFinder
from aiem_jax.systems.spans.frames import Projection, Topics
from aiem_jax.systems.spans.retrieval import Order, SentenceMap, Tuning
from aiem_jax.systems.spans.settings import SpansSettings
from aiem_jax.systems.spans.writer import SentenceWriter
from aiem_jax.text.vocabulary import Vocabulary
from aiem_jax.train.model_folder import StoredAssets, parsing

Group = TypeVar("Group", Projection, Topics, SentenceMap, Order)


class Retrieval(NamedTuple):
    table: PhraseTable
    quotes: bool  # whether the table holds the training sentences, which may be said as they are
    tuning: Tuning
    map: SentenceMap
    order: Order
    topics: Topics
    topic_basis: np.ndarray  # [E, Q]

    def arrays(self) -> dict[str, np.ndarray]:
        named = _named(self.map) | _named(self.order) | _named(self.topics)
        return named | {"topic_basis": self.topic_basis}

    @classmethod
    def of(
        cls,
        table: PhraseTable,
        quotes: bool,
        tuning: Mapping[str, float],
        arrays: Mapping[str, np.ndarray],
    ) -> "Retrieval":
        groups = _group(SentenceMap, arrays), _group(Order, arrays), _group(Topics, arrays)
        return cls(table, quotes, Tuning(**tuning), *groups, arrays["topic_basis"])


@dataclass(frozen=True, eq=False)
class Assets:
    settings: SpansSettings
    reads: InputSpec
    vocabulary: Vocabulary
    decoder: TextSpec
    sentence_length: int  # in tokens, EOS included
    projection: Projection
    retrieval: Retrieval | None

    @property
    def meaning_width(self) -> int:
        return self.retrieval.table.embeddings.shape[1] if self.retrieval else 1

    def finder(self) -> SpanFinder:
        return networks.finder(self.settings)

    def writer(self) -> SentenceWriter:
        runtime = Runtime.of(self.settings.compute)
        return networks.writer(self.settings, self.decoder, self.vocabulary.ids, runtime)

    def stored(self) -> StoredAssets:
        facts: dict[str, Any] = {"decoder": dataclasses.asdict(self.decoder)}
        facts["sentence_length"] = self.sentence_length
        arrays, table = _named(self.projection), None
        if own := self.retrieval:
            facts |= {"quotes": own.quotes, "tuning": dataclasses.asdict(own.tuning)}
            arrays, table = arrays | own.arrays(), own.table
        return StoredAssets(self.settings, self.reads, self.vocabulary.json, facts, table, arrays)

    @classmethod
    def of(cls, stored: StoredAssets) -> "Assets":
        facts, arrays, retrieval = stored.facts, stored.arrays, None
        assert isinstance(stored.settings, SpansSettings)
        with parsing(stored.source):
            if stored.table is not None:
                retrieval = Retrieval.of(stored.table, facts["quotes"], facts["tuning"], arrays)
            return cls(
                stored.settings,
                stored.reads,
                Vocabulary(stored.tokenizer, 0),
                from_dict(TextSpec, facts["decoder"]),
                facts["sentence_length"],
                _group(Projection, arrays),
                retrieval,
            )


def _named(group: Group) -> dict[str, np.ndarray]:
    prefix = type(group).__name__.lower()
    return {f"{prefix}_{name}": array for name, array in group._asdict().items()}


def _group(kind: type[Group], arrays: Mapping[str, np.ndarray]) -> Group:
    return kind(*(arrays[f"{kind.__name__.lower()}_{name}"] for name in kind._fields))
