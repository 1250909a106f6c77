"""A model that detects spans and then describes them, without its weights."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from aiem_jax.backbones import pretrained
from aiem_jax.data.input_spec import InputSpec
from aiem_jax.errors import AiemError
from aiem_jax.keys import from_dict
from aiem_jax.nn.layers import Params
from aiem_jax.nn.runtime import Runtime
from aiem_jax.nn.text import TextSpec
from aiem_jax.online import text_decoder
from aiem_jax.online.composition import Composition, Rows
from aiem_jax.online.reducer import Projection
from aiem_jax.online.retrieval.fitted import ARRAYS, Retrieval
from aiem_jax.online.retrieval.ranking import Tuning
from aiem_jax.online.retrieval.topics import Topics
from aiem_jax.online.settings import OnlineSettings
from aiem_jax.online.spans.frames import Frozen
from aiem_jax.online.spans.head import span_lengths
from aiem_jax.online.spans.labels import Labels
from aiem_jax.online.spans.objective import Widths
from aiem_jax.online.spans.stage import SpanStage
from aiem_jax.online.streams import FurtherStream, further_streams
from aiem_jax.phrases.table import PhraseTable
from aiem_jax.speech.stream import SpeechStream
from aiem_jax.speech.words import Words
from aiem_jax.text.vocabulary import Vocabulary
from aiem_jax.train.model_folder import StoredAssets, parsing


def visual_identity(settings: OnlineSettings, reads: InputSpec) -> tuple[Any, ...]:
    """Models that have the same can share a projection."""
    return reads, further_streams(settings, reads), settings.spans.components


@dataclass(frozen=True, eq=False)
class SpanComposition(Composition):
    settings: OnlineSettings
    reads: InputSpec
    vocabulary: Vocabulary
    decoder: TextSpec
    sentence_length: int  # in tokens, EOS included
    projection: Projection
    retrieval: Retrieval | None
    prior: np.ndarray | None  # see `fit_prior`
    patches: tuple[int, ...] = ()  # the shape of a frame's, where they are read
    language_model: str = ""  # the identity of a decoder that stays frozen
    labels: Labels | None = None  # where frames are named
    speech: SpeechStream | None = None

    @classmethod
    def of(cls, stored: StoredAssets) -> Self:
        facts, arrays, retrieval = stored.facts, stored.arrays, None
        assert isinstance(stored.settings, OnlineSettings)
        with parsing(stored.source):
            if stored.table is not None:
                fitted = Tuning(**facts["tuning"]), [arrays[name] for name in ARRAYS]
                retrieval = Retrieval.of(stored.table, facts["quotes"], *fitted)
            return cls(
                stored.settings,
                stored.reads,
                Vocabulary(stored.tokenizer, 0),
                from_dict(TextSpec, facts["decoder"]),
                facts["sentence_length"],
                Projection(arrays["projection_mean"], arrays["projection_basis"]),
                retrieval,
                arrays.get("prior"),
                tuple(facts["patches"]),
                facts["language_model"],
                Labels(tuple(facts["labels"]), arrays["transitions"]) if facts["labels"] else None,
                SpeechStream.of(arrays) if stored.reads.speech_width else None,
            )

    def stored(self) -> StoredAssets:
        facts: dict[str, Any] = {
            "decoder": dataclasses.asdict(self.decoder),
            "sentence_length": self.sentence_length,
            "patches": self.patches,
            "language_model": self.language_model,
            "labels": self.labels.sentences if self.labels else (),
        }
        arrays = {
            "projection_mean": self.projection.mean,
            "projection_basis": self.projection.basis,
        }
        if self.prior is not None:
            arrays["prior"] = self.prior
        if self.labels:
            arrays["transitions"] = self.labels.transitions
        if self.speech:
            arrays |= self.speech.arrays()
        if own := self.retrieval:
            facts |= {"quotes": own.quotes, "tuning": dataclasses.asdict(own.tuning)}
            arrays |= zip(ARRAYS, own.arrays(), strict=True)
        tokenizer = self.vocabulary.json
        return StoredAssets(self.settings, self.reads, tokenizer, facts, self.table, arrays)

    @property
    def table(self) -> PhraseTable | None:  # type: ignore[override]
        return self.retrieval.table if self.retrieval else None

    def with_table(self, table: PhraseTable) -> Self:
        assert self.retrieval is not None
        return dataclasses.replace(self, retrieval=self.retrieval.with_table(table))

    @property
    def fingerprint(self) -> dict[str, str]:
        frozen = {"decoder.name": self.language_model} if self.language_model else {}
        return super().fingerprint | frozen

    @property
    def reads_patches(self) -> bool:
        return bool(self.patches)

    @property
    def streams(self) -> tuple[FurtherStream, ...]:
        return further_streams(self.settings, self.reads)

    @property
    def topics(self) -> Topics | None:
        return self.retrieval.topics if self.retrieval else None

    @functools.cached_property
    def stage(self) -> SpanStage:  # type: ignore[override]
        pooled, features = self.projection.basis.shape
        labels = len(self.labels.transitions) if self.labels else 0
        widths = Widths(pooled, features, self.patches, streams=self.streams, labels=labels)
        widths = widths._replace(spoken=self.settings.speech.tokens if self.speech else 0)
        if own := self.retrieval:
            count, width = own.topics.embeddings.shape
            widths = widths._replace(topic_count=count, topics=width, fused=len(own.topic_basis))
        ids = self.vocabulary.ids
        return SpanStage(self.settings, self.decoder, ids, self.sentence_length, widths)

    def said(self, words: Words, spans: np.ndarray) -> list[str]:
        """The speech that decoders read of each of the spans [spans, 2] of seconds."""
        lead = self.settings.speech.lead_seconds
        return [words.between(start - lead, end).text for start, end in spans]

    def spoken(self, said: Sequence[str]) -> np.ndarray | None:
        """int32 [spans, J]: its tokens, if the first decoder reads any."""
        if not (count := self.stage.widths.spoken):
            return None
        return self.vocabulary.padded(said, count).reshape(-1, count)

    def frozen(self) -> Frozen:
        language_model = self._pretrained() if self.settings.decoder.rank else None
        return Frozen(self.projection, self.topics, language_model)

    def whole_params(self, params: Params) -> Params:
        if not self.settings.decoder.rank:
            return params
        return params | {"decoder": params["decoder"] | {"text": self._pretrained()}}

    def _pretrained(self) -> Params:
        if pretrained.identity(name := self.settings.decoder.name) != self.language_model:
            raise AiemError(f"the weights of {name} are no longer those that were fine-tuned")
        return text_decoder.pretrained_decoder(self.settings, self.decoder, self.vocabulary.ids)

    def weight_inputs(self) -> dict[str, tuple[str, Any]]:
        settings, table = self.settings, self.table
        visual = visual_identity(settings, self.reads)
        text = table and table.embedder_identity
        features = "other visual features", visual
        topics = text, settings.ranking.topic_width
        return {
            "reducer/project": ("other visual features", (visual, self.patches)),
            "finder/trunk/content": ("other visual features or phrases", (visual, topics)),
            "finder/trunk/changes": ("other streams", self.streams),
            "namer/input": features,
            "namer/labels": ("other labels", self.labels and self.labels.sentences),
            "decoder/seen": features,
            "decoder/frames": features,
            "decoder/retrieved": ("not trained with this embedder", text),
            text_decoder.ADAPTERS: ("another language model", self.language_model),
        }

    def weight_tables(self) -> dict[str, Rows]:
        lengths = span_lengths(self.settings.spans.lengths, self.settings.time.window_frames)
        tables = {"finder/head/lengths": Rows(lengths.tolist(), "other lengths")}
        if segments := self.stage.objective(Runtime()).networks.finder.segments:
            distances = Rows(range(segments.window), "other distances", axis=1)
            tables["finder/segments/relative_bias"] = distances
        return self.text_tables([]) | tables
