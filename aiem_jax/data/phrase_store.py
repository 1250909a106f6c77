"""The phrase table and retrieval map of a training set, made once and kept in the store."""

import dataclasses
import functools
import logging
import tokenize
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np
from etils import epath

from aiem_jax.annotations.ids import bare_id
from aiem_jax.backbones import pretrained
from aiem_jax.backbones.towers import TextEncoder, unit
from aiem_jax.data.splits import Item
from aiem_jax.data.store import checksums
from aiem_jax.data.store.arrays import stored_arrays
from aiem_jax.data.store.token_store import TokenStore
from aiem_jax.errors import AiemError
from aiem_jax.events import spans_of
from aiem_jax.media.grids import chunks
from aiem_jax.phrases.corpus import Phrase, collect
from aiem_jax.phrases.retrieval_map import fit_maps
from aiem_jax.phrases.rules import action_phrases
from aiem_jax.phrases.table import PhraseTable
from aiem_jax.platform import files, hosts
from aiem_jax.settings import Retrieval

VERSION = 1  # of the way that tables and maps are made
SENTENCES_A_PART = 2048
log = logging.getLogger(__name__)


def phrase_table(
    items: Sequence[Item], validation: Collection[str], settings: Retrieval, store: epath.Path
) -> PhraseTable:
    """The user's table, or one made by rule. Neither may hold a validation video's text."""
    identity = pretrained.identity(settings.embedder)
    if settings.table:
        table = PhraseTable.load(settings.table)
        table.require_embedder(settings.embedder, identity)
        table.require_without(validation)
        return table
    held_out = {bare_id(name) for name in validation}
    captions = [
        (i.id, e.sentence) for i in items if bare_id(i.id) not in held_out for e in i.events
    ]
    if not captions:
        raise AiemError("every training video is also a validation video: hold some out")

    def embed() -> PhraseTable:
        written = ((video, action_phrases(sentence)) for video, sentence in captions)
        phrases = collect(written, settings.max_phrases)
        log.info("Embedding %d action phrases", len(phrases))
        encoder = TextEncoder.load(settings.embedder)
        return PhraseTable.embed(phrases, encoder, (video for video, _ in captions))

    return _stored(store, files.digest(VERSION, captions, settings.max_phrases, identity), embed)


def embedded(phrases: Sequence[Phrase], embedder: str, store: epath.Path) -> PhraseTable:
    """A table of exactly these. Hosts share the work, and all of them must call this."""
    identity, encoder = pretrained.identity(embedder), functools.cache(TextEncoder.load)
    parts = list(chunks((phrase.text for phrase in phrases), SENTENCES_A_PART))
    paths = [[store / "sentences" / f"{files.digest(VERSION, own, identity)}.npy"] for own in parts]
    made = stored_arrays(paths, lambda number: [encoder(embedder).embed(parts[number])])
    embeddings = np.concatenate([own for [own] in made], dtype=np.float32)
    videos = frozenset(phrase.video for phrase in phrases if phrase.video)
    return PhraseTable(list(phrases), embeddings, embedder, identity, videos)


def _stored(store: epath.Path, name: str, embed: Callable[[], PhraseTable]) -> PhraseTable:
    folder = store / "phrases" / name
    note = folder.with_suffix(".json")

    def make() -> None:
        if not _is_sound(folder, note):
            files.remove(folder)
            embed().save(folder)
            checksums.write_note(note, _digest(PhraseTable.load(folder)))

    hosts.on_first(make)
    return PhraseTable.load(folder)


def _is_sound(folder: epath.Path, note: epath.Path) -> bool:
    try:
        table = PhraseTable.load(folder)
    except (AiemError, ValueError, TypeError, SyntaxError, tokenize.TokenError):  # from np.load
        return False
    if note.exists():
        return checksums.read_note(note) == _digest(table)
    # Format version 1 has no note. Every row was written with a length of 1.
    return np.allclose(np.linalg.norm(table.embeddings, axis=1), 1, atol=1e-4)


def _digest(table: PhraseTable) -> str:
    described = [table.embedder_identity, [vars(p) for p in table.phrases], sorted(table.videos)]
    return files.digest(described, zlib.crc32(table.embeddings.tobytes()))


def subsample(table: PhraseTable, share: float, seed: int) -> PhraseTable:
    """A random share of the phrases. With one seed, a larger share holds every smaller one."""
    if share == 1:
        return table
    drawn = np.random.default_rng(seed).permutation(len(table.phrases))
    return subset(table, np.sort(drawn[: max(1, round(share * len(drawn)))]).tolist())


def subset(table: PhraseTable, rows: Sequence[int]) -> PhraseTable:
    phrases = [table.phrases[row] for row in rows]
    return dataclasses.replace(table, phrases=phrases, embeddings=table.embeddings[rows])


def retrieval_maps(
    items: Sequence[Item],
    numbers: dict[str, int],
    table: PhraseTable,
    tokens: TokenStore,
    store: epath.Path,
) -> np.ndarray:
    """[folds + 1, D + 1, E]: see `fit_maps`."""
    settings = tokens.settings
    inputs = [(item.entry.content, item.annotation_digest) for item in items]
    shape = [settings.images_per_segment, settings.retrieval.folds]
    key = files.digest(VERSION, inputs, tokens.store.key, shape, table.embedder_identity)

    def make(_: int) -> list[np.ndarray]:
        log.info("Fitting the map from features to phrases")
        width = tokens.array(items[0].entry, "pooled").shape[1]
        pairs = _pairs(items, numbers, table, tokens)
        return [fit_maps(pairs, settings.retrieval.folds, width, table.embeddings.shape[1])]

    [[maps]] = stored_arrays([[store / "maps" / f"{key}.npy"]], make)
    return maps


def _pairs(
    items: Sequence[Item], numbers: dict[str, int], table: PhraseTable, tokens: TokenStore
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """For each segment that lies in an event: its pooled features, and the event's phrases."""
    settings, time = tokens.settings, tokens.settings.time
    written = {
        e.sentence: action_phrases(e.sentence) or [e.sentence] for i in items for e in i.events
    }
    embedded = dict(zip(table.texts, table.embeddings, strict=True))
    if others := sorted({text for texts in written.values() for text in texts} - set(embedded)):
        embedded |= zip(
            others, TextEncoder.load(settings.retrieval.embedder).embed(others), strict=True
        )
    for item in items:
        pooled = unit(tokens.array(item.entry, "pooled").astype(np.float32))
        if not item.events or not len(pooled):
            continue
        queries = unit(
            np.add.reduceat(pooled, np.arange(0, len(pooled), settings.images_per_segment))
        )
        seconds = time.seconds_a_segment(item.entry.duration)
        edges, spans = np.arange(len(queries) + 1)[:, None] * seconds, spans_of(item.events)
        overlap = (np.minimum(edges[1:], spans[:, 1]) - np.maximum(edges[:-1], spans[:, 0])).clip(0)
        meanings = [
            np.mean([embedded[text] for text in written[e.sentence]], 0) for e in item.events
        ]
        inside = overlap.any(1)
        yield numbers[item.id], queries[inside], unit(overlap[inside] @ unit(np.array(meanings)))
