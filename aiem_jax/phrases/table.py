"""Phrases with their embeddings, as a folder that training and inference read.

In a table's folder, `phrases.json` holds the phrases, their counts and their source videos. It also
holds a digest of the embedder's weights, which a model checks. `embeddings.npy` holds a float32
unit vector for each phrase.

A plain list has one phrase on each line, and may have `#` comments.
"""

import io
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from aiem_jax.annotations.ids import bare_id
from aiem_jax.annotations.tables import read_text
from aiem_jax.errors import AiemError, some_of
from aiem_jax.phrases.corpus import Phrase
from aiem_jax.platform import files, local_paths, outputs, own_folders

_KIND, _VERSION = "phrase table", 2  # version 1 named a local embedder by its path
_MANIFEST, _EMBEDDINGS = "phrases.json", "embeddings.npy"
_MASKED = re.compile(r"#[0-9a-f]{20}")
MOST_LIST_BYTES = 64 << 20  # bytes in a list of phrases
MOST_PHRASE_LENGTH = 1_000  # characters in a phrase


class Embedder(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def identity(self) -> str: ...

    def embed(self, texts: Sequence[str]) -> np.ndarray: ...


@dataclass(eq=False)
class PhraseTable:
    phrases: list[Phrase]
    embeddings: NDArray[np.float32]  # [phrases, width], unit rows
    embedder: str
    embedder_identity: str  # a digest of the embedder's weights
    videos: frozenset[str] = frozenset()  # every video whose text went in

    @classmethod
    def embed(
        cls, phrases: Sequence[Phrase], encoder: Embedder, videos: Iterable[str] = ()
    ) -> "PhraseTable":
        if not phrases:
            raise AiemError("there are no phrases to make a table of")
        embeddings = np.asarray(encoder.embed([phrase.text for phrase in phrases]), np.float32)
        sources = frozenset(videos) | {phrase.video for phrase in phrases if phrase.video}
        return cls(list(phrases), embeddings, encoder.name, encoder.identity, sources)

    @property
    def texts(self) -> list[str]:
        return [phrase.text for phrase in self.phrases]

    def save(self, folder: files.PathLike) -> None:
        with own_folders.replacing(folder, lambda: require_replaceable(folder)) as scratch:
            own_folders.write(scratch, self.shareable().contents())

    def shareable(self) -> "PhraseTable":
        """Without a path of this machine."""
        return replace(self, embedder=local_paths.hidden(self.embedder))

    def without_ids(self) -> "PhraseTable":
        """With a digest for each video's id, which may name a person or a path."""
        return self._renamed(_masked)

    def with_ids(self, videos: Iterable[str]) -> "PhraseTable":
        """Undoes `without_ids` for these videos."""
        ids = {_masked(video): video for video in videos}
        return self._renamed(lambda video: ids.get(video, video))

    def _renamed(self, rename: Callable[[str], str]) -> "PhraseTable":
        phrases = [replace(p, video=rename(p.video)) if p.video else p for p in self.phrases]
        return replace(self, phrases=phrases, videos=frozenset(map(rename, self.videos)))

    def contents(self) -> dict[str, bytes]:
        """The files of its folder, by name."""
        content = {
            "embedder": self.embedder,
            "embedder_identity": self.embedder_identity,
            "phrases": [vars(phrase) for phrase in self.phrases],
            "videos": sorted(self.videos),
        }
        return {
            _EMBEDDINGS: files.array_bytes(self.embeddings),
            _MANIFEST: files.manifest_text(_KIND, _VERSION, content).encode(),
        }

    @classmethod
    def load(cls, folder: files.PathLike) -> "PhraseTable":
        path = files.absolute(folder)
        manifest = files.read_manifest(path / _MANIFEST, _KIND, _VERSION)
        try:
            table = cls(
                [Phrase(**entry) for entry in manifest["phrases"]],
                np.load(io.BytesIO((path / _EMBEDDINGS).read_bytes()), allow_pickle=False),
                local_paths.restored(manifest["embedder"]),
                manifest["embedder_identity"],
                frozenset(manifest["videos"]),
            )
        except (KeyError, TypeError, ValueError, EOFError, FileNotFoundError) as error:
            raise AiemError(f"the phrase table {folder} is damaged: {error}") from None
        if table.embeddings.ndim != 2 or len(table.embeddings) != len(table.phrases):
            raise AiemError(
                f"the phrase table {folder} is damaged: it has {len(table.phrases):,} phrases and "
                f"embeddings of shape {table.embeddings.shape}"
            )
        return table

    def require_embedder(self, name: str, identity: str) -> None:
        """Weights are compared, not names: one model may go by a hub name or by a folder."""
        if identity != self.embedder_identity:
            raise AiemError(
                f"the phrase table was embedded by {self.embedder} (weights "
                f"{self.embedder_identity}), and this model needs {name} (weights {identity}): "
                f"make it again with `aiem phrases --embedder {name}`"
            )

    def require_without(self, videos: Iterable[str]) -> None:
        """Refuses a table that holds text of these validation videos."""
        sources = set(map(_masked, self.videos))
        if leaked := sorted({video for video in videos if _masked(video) in sources}):
            raise AiemError(
                f"the phrase table holds text of validation videos ({some_of(leaked)}): make it "
                "again with `aiem phrases --exclude VALIDATION_FILE`"
            )


def _masked(video: str) -> str:
    return video if _MASKED.fullmatch(video) else f"#{files.digest(bare_id(video))}"


def require_replaceable(folder: files.PathLike, inputs: Iterable[files.PathLike] = ()) -> None:
    """Saving replaces the whole folder, so it may hold nothing but a table."""
    place = outputs.resolved(folder)
    if place.name == "phrases" and (place.parent / "model.json").exists():
        raise AiemError(f"{folder} is part of the model in {place.parent}: name another folder")
    usual = f"{_MANIFEST}|{_EMBEDDINGS}"
    own_folders.require_replaceable(folder, "a phrase table", _MANIFEST, usual)
    own_folders.require_no_input(folder, inputs)


def read_list(path: files.PathLike) -> list[str]:
    """One phrase a line, without repeats. Empty lines and those that start with # are skipped."""
    text = read_text(path, MOST_LIST_BYTES)
    if "\0" in text:
        raise AiemError(f"{path} is not UTF-8 text: save it as UTF-8")
    phrases = []
    for number, line in enumerate(text.splitlines(), 1):
        phrase = " ".join(line.split())
        if len(phrase) > MOST_PHRASE_LENGTH:
            raise AiemError(
                f"{path}, line {number}: over {MOST_PHRASE_LENGTH:,} characters; "
                "give one phrase a line"
            )
        if any(character.isalnum() for character in phrase) and not phrase.startswith("#"):
            phrases.append(phrase)
    if not phrases:
        raise AiemError(f"{path} holds no phrases")
    return list(dict.fromkeys(phrases))
