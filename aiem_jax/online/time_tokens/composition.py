"""A model of the paper's composition, without its weights."""

import dataclasses
import functools
import itertools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, Self

import numpy as np

from aiem_jax.annotations.ids import bare_id
from aiem_jax.backbones import pretrained
from aiem_jax.data.input_spec import InputSpec
from aiem_jax.keys import from_dict
from aiem_jax.nn.layers import Params
from aiem_jax.nn.runtime import Runtime
from aiem_jax.nn.text import TextSpec
from aiem_jax.nn.vit import VitSpec
from aiem_jax.online.composition import Composition, Rows
from aiem_jax.online.settings import OnlineSettings
from aiem_jax.online.time_tokens.configured import ConfiguredModel, Sizes
from aiem_jax.online.time_tokens.objective import Frozen
from aiem_jax.online.time_tokens.stage import TimeTokenStage
from aiem_jax.phrases.retrieval import SHARED, PhraseIndex
from aiem_jax.phrases.table import PhraseTable
from aiem_jax.platform import files
from aiem_jax.settings import Settings
from aiem_jax.text.time_tokens import StreamTime, time_format
from aiem_jax.text.vocabulary import Vocabulary
from aiem_jax.train.model_folder import StoredAssets, parsing

MAPS = "retrieval_map"


@dataclass(frozen=True, eq=False)
class TimeTokenComposition(Composition):
    settings: OnlineSettings
    sizes: Sizes
    reads: InputSpec
    vocabulary: Vocabulary
    table: PhraseTable | None = None
    maps: np.ndarray | None = None  # see `PhraseIndex`
    # Of the training videos, so that none retrieves its own phrases. They are not stored.
    numbers: Mapping[str, int] = field(default_factory=dict)

    def model(self) -> ConfiguredModel:
        return ConfiguredModel(self.settings, self.sizes, Runtime.of(self.settings.compute))

    @property
    def decoder(self) -> TextSpec:  # type: ignore[override]
        return self.sizes.decoder

    @property
    def reads_patches(self) -> bool:
        return self.sizes.patches > 0

    @property
    def stage(self) -> TimeTokenStage:  # type: ignore[override]
        return TimeTokenStage(self.settings, self.sizes, self._vit_in_step[0])

    def frozen(self) -> Frozen:
        return Frozen(self.phrase_index(), self._vit_in_step[1])

    @functools.cached_property
    def _vit_in_step(self) -> tuple[VitSpec, Params] | tuple[None, None]:
        if self.settings.data.store_tokens or self.reads.features:
            return None, None
        return pretrained.load_vit(self.settings.vision.name, self.settings.image_size)

    def phrase_index(self) -> PhraseIndex | None:
        """As NumPy arrays."""
        if self.table is None:
            return None
        by_id = {bare_id(name): number for name, number in self.numbers.items()}
        owners = [by_id.get(bare_id(phrase.video or ""), SHARED) for phrase in self.table.phrases]
        tokens = self.vocabulary.padded(self.table.texts, self.settings.retrieval.phrase_tokens)
        return PhraseIndex(self.table.embeddings, tokens, np.array(owners, np.int32), self.maps)  # type: ignore[arg-type]

    def stored(self) -> StoredAssets:
        arrays = {} if self.maps is None else {MAPS: self.maps}
        facts = dataclasses.asdict(self.sizes)
        return StoredAssets(
            self.settings, self.reads, self.vocabulary.json, facts, self.table, arrays
        )

    @classmethod
    def of(cls, stored: StoredAssets) -> Self:
        assert isinstance(stored.settings, OnlineSettings)
        with parsing(stored.source):
            sizes = from_dict(Sizes, stored.facts)
            vocabulary = Vocabulary(stored.tokenizer, time_format(stored.settings.time).bins)
        maps = stored.arrays.get(MAPS)
        return cls(stored.settings, sizes, stored.reads, vocabulary, stored.table, maps)

    def with_table(self, table: PhraseTable) -> Self:
        return dataclasses.replace(self, table=table)

    @property
    def fingerprint(self) -> dict[str, str]:
        tokenizer = {"decoder.name": files.digest(self.vocabulary.json)}
        return (
            tokenizer if self.settings.pretrain.stage != "none" else super().fingerprint | tokenizer
        )

    def weight_inputs(self) -> dict[str, tuple[str, Any]]:
        settings, retrieval = self.settings, self.settings.retrieval
        embedder = self.table.embedder_identity if self.table and retrieval.chance else None
        has_prefix = bool(retrieval.prefix_k and retrieval.chance)
        return {
            "reducer/project": ("other visual features", (self.reads, settings.vision.tokens)),
            "reducer/similarity": ("other visual features", self.reads),
            "frame_contents": ("other features or phrases", (self.reads, embedder)),
            "fuse": ("not trained with this embedder", embedder),
            "decoder/phrase_mark": ("not trained with phrases", has_prefix),
        }

    def weight_tables(self) -> dict[str, Rows]:
        settings, time, images = self.settings, self.settings.time, self.settings.images_per_segment
        visual = settings.model.queries or images
        offsets = range(1 - visual, time.window * visual)
        return self.text_tables(_time_meanings(settings)) | {
            "reducer/image_positions": Rows(
                [(n, images) for n in range(images)], "another number of images a segment"
            ),
            "segments/positions": Rows(
                [(n, time.segments) for n in range(time.segments)], "another number of segments"
            ),
            "segments/relative_bias": Rows([(n, visual) for n in offsets], "other distances", 1),
        }


def _time_meanings(settings: Settings) -> list[Hashable]:
    time = settings.time
    if settings.pretrain.stage == "captions":  # its one event always has the same two tokens
        return [None] * (time.bins + 1)
    if time.format == "video":
        return [("share of the video", Fraction(n, time.bins)) for n in range(time.bins + 1)]
    back = (StreamTime(time).edges[::-1] * time.frame_seconds).round(6).tolist()
    return list(itertools.pairwise(back))  # seconds before the segment's end
