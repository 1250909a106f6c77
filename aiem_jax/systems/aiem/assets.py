"""Everything about an AIEM model but its weights."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from aiem_jax.annotations.ids import bare_id
from aiem_jax.data.input_spec import InputSpec
from aiem_jax.keys import from_dict
from aiem_jax.nn.runtime import Runtime
from aiem_jax.phrases.retrieval import SHARED, PhraseIndex
from aiem_jax.phrases.table import PhraseTable
from aiem_jax.settings import Settings
from aiem_jax.systems.aiem.configured import ConfiguredModel, Sizes
from aiem_jax.text.time_tokens import time_format
from aiem_jax.text.vocabulary import Vocabulary
from aiem_jax.train.model_folder import StoredAssets, parsing

MAPS = "retrieval_map"


@dataclass(frozen=True, eq=False)
class Assets:
    settings: Settings
    sizes: Sizes
    reads: InputSpec
    vocabulary: Vocabulary
    table: PhraseTable | None
    maps: np.ndarray | None  # see `PhraseIndex`

    def model(self) -> ConfiguredModel:
        return ConfiguredModel(self.settings, self.sizes, Runtime.of(self.settings.compute))

    def phrase_index(self, numbers: Mapping[str, int] | None = None) -> PhraseIndex | None:
        """As NumPy arrays. `numbers` are the training videos', for masking their own phrases."""
        if self.table is None:
            return None
        by_id = {bare_id(name): number for name, number in (numbers or {}).items()}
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
    def of(cls, stored: StoredAssets) -> "Assets":
        with parsing(stored.source):
            sizes = from_dict(Sizes, stored.facts)
            vocabulary = Vocabulary(stored.tokenizer, time_format(stored.settings.time).bins)
        maps = stored.arrays.get(MAPS)
        return cls(stored.settings, sizes, stored.reads, vocabulary, stored.table, maps)
