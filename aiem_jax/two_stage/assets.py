"""Everything about a two-stage model but its weights, and the networks that follow from it."""

import dataclasses
import functools
from dataclasses import dataclass

import numpy as np

from aiem_jax.data.input_spec import InputSpec
from aiem_jax.keys import from_dict
from aiem_jax.text.tokens import SIZE_MULTIPLE
from aiem_jax.text.vocabulary import Vocabulary
from aiem_jax.train.model_folder import StoredAssets, parsing
from aiem_jax.two_stage.captioner import EventCaptioner
from aiem_jax.two_stage.contexts import Viewer
from aiem_jax.two_stage.feature_models import ConceptPredictor, ContextLstm
from aiem_jax.two_stage.pointer import Pointer
from aiem_jax.two_stage.ranking import Ranker
from aiem_jax.two_stage.rerank import Priors
from aiem_jax.two_stage.segments import Segments, cut
from aiem_jax.two_stage.settings import TwoStageSettings

MAKERS = {"semantic": "concepts", "segment": "context"}  # the network behind each learned set

Switches = tuple[str, ...]


@dataclass(frozen=True)
class Facts:
    """What the training data decided."""

    widths: tuple[int, ...]  # of each stream; videos have one
    is_object: tuple[bool, ...]  # of each stream
    concepts: tuple[str, ...]
    priors: Priors


@dataclass(frozen=True, eq=False)
class Assets:
    settings: TwoStageSettings
    reads: InputSpec
    facts: Facts
    vocabulary: Vocabulary

    @functools.cached_property
    def _object_columns(self) -> np.ndarray:
        return np.repeat(self.facts.is_object, self.facts.widths)

    def segments(self, pooled: np.ndarray, duration: float) -> Segments:
        return cut(pooled, duration, self.settings.time, self._object_columns, self.reads.features)

    def feature_model(self, name: str) -> ConceptPredictor | ContextLstm:
        own, count = self.settings.two_stage, len(self.facts.concepts)
        if name == "concepts":
            return ConceptPredictor(own.concepts.width, count, own.dropout)
        return ContextLstm(own.context.width, count, own.dropout)

    def ranker(self) -> Ranker:
        return Ranker(self.settings.two_stage.ranking.width, self.settings.two_stage.dropout)

    def pointer(self) -> Pointer:
        return Pointer(self.settings.two_stage.pointer.width)

    def viewer(self, switches: Switches) -> Viewer:
        return Viewer(switches, self.settings.two_stage.captioner, self.settings.decoder.max_tokens)

    def captioner(self, switches: Switches) -> EventCaptioner:
        own = self.settings.two_stage
        sizes = own.captioner
        width = sizes.inter_width if self.viewer(switches).inter_event else sizes.width
        return EventCaptioner(width, sizes.embedding, self.vocabulary.ids, own.dropout)

    def stored(self) -> StoredAssets:
        facts = dataclasses.asdict(self.facts)
        return StoredAssets(self.settings, self.reads, self.vocabulary.json, facts)

    @classmethod
    def of(cls, stored: StoredAssets) -> "Assets":
        assert isinstance(stored.settings, TwoStageSettings)
        with parsing(stored.source):
            facts, vocabulary = from_dict(Facts, stored.facts), Vocabulary(stored.tokenizer, 0)
        return cls(stored.settings, stored.reads, facts, vocabulary)


def captioner_name(switches: Switches) -> str:
    """The key of its weights."""
    return "_".join(switches)


def divided_sizes(settings: TwoStageSettings) -> tuple[list[int], list[int]]:
    """What `mesh.fsdp` must divide, and what `mesh.tensor` must."""
    own, sizes = settings.two_stage, settings.two_stage.captioner
    widths = [own.concepts.width, own.context.width, own.ranking.width, own.pointer.width]
    widths += [sizes.width, sizes.inter_width, sizes.embedding]
    return widths, [SIZE_MULTIPLE, *(4 * width for width in widths)]
