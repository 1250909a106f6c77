"""Everything about a model but its weights. A run folder and an export both hold these files."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from etils import epath

from aiem_jax.annotations.ids import bare_id
from aiem_jax.data.reads import Reads
from aiem_jax.errors import AiemError
from aiem_jax.nn.runtime import Runtime
from aiem_jax.phrases.retrieval import SHARED, PhraseIndex
from aiem_jax.phrases.table import PhraseTable
from aiem_jax.platform import files
from aiem_jax.settings import Settings, from_dict
from aiem_jax.systems.aiem.configured import ConfiguredModel, Sizes
from aiem_jax.text.time_tokens import time_format
from aiem_jax.text.vocabulary import Vocabulary

FORMAT, VERSION = "AIEM model", 1
MANIFEST, TOKENIZER, PHRASES, MAPS = "model.json", "tokenizer.json", "phrases", "retrieval_map.npy"


@dataclass(frozen=True, eq=False)
class Assets:
    settings: Settings
    sizes: Sizes
    reads: Reads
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

    def save(self, folder: epath.Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        files.write_text(folder / TOKENIZER, self.vocabulary.json)
        if self.table is not None:
            self.table.save(folder / PHRASES)
        if self.maps is not None:
            files.save_array(folder / MAPS, self.maps)
        described = {
            name: dataclasses.asdict(getattr(self, name)) for name in ("settings", "sizes", "reads")
        }
        files.write_manifest(folder / MANIFEST, FORMAT, VERSION, described)

    @classmethod
    def load(cls, folder: epath.Path) -> "Assets":
        manifest = files.read_manifest(folder / MANIFEST, FORMAT, VERSION)
        try:
            settings, reads = (
                from_dict(Settings, manifest["settings"]),
                from_dict(Reads, manifest["reads"]),
            )
            sizes = from_dict(Sizes, manifest["sizes"])
            bins = time_format(settings.time).bins
            vocabulary = Vocabulary((folder / TOKENIZER).read_bytes().decode(), bins)
        except Exception as error:  # `tokenizers` raises plain Exception
            raise AiemError(f"{folder} is damaged: {type(error).__name__}: {error}") from None
        table = PhraseTable.load(folder / PHRASES) if settings.retrieval.k else None
        maps = (
            files.load_array(folder / MAPS) if settings.fits_retrieval_map(reads.features) else None
        )
        return cls(settings, sizes, reads, vocabulary, table, maps)
