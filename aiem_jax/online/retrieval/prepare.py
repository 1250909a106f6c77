"""From the training events to fitted retrieval, which is made once and kept in the store."""

import dataclasses
import hashlib
import logging
import zlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

from aiem_jax.annotations.ids import bare_id
from aiem_jax.data import phrase_store
from aiem_jax.data.prepare import Gathered
from aiem_jax.data.splits import Item
from aiem_jax.data.store.arrays import stored_arrays
from aiem_jax.events import spans_of
from aiem_jax.online.reducer import principal_basis
from aiem_jax.online.retrieval.fitted import ARRAYS, Retrieval
from aiem_jax.online.retrieval.fitting import Corpus, Video
from aiem_jax.online.retrieval.ranking import Tuning
from aiem_jax.online.settings import OnlineSettings
from aiem_jax.phrases.corpus import Phrase
from aiem_jax.phrases.table import PhraseTable
from aiem_jax.platform import files, hosts
from aiem_jax.text.vocabulary import one_line

VERSION = 2  # of the way that retrieval is fitted
SAMPLED_SENTENCES = 10_000  # that the topics' basis is fitted on
log = logging.getLogger(__name__)


class HeldOut(NamedTuple):
    """What is retrieved for each training event, by a map that never saw its video."""

    fused: np.ndarray  # [events, E]
    prefix: np.ndarray  # int32 [events, read_phrases]: rows of the table, or -1


def prepare_retrieval(
    settings: OnlineSettings,
    data: Gathered,
    items: Sequence[Item],
    summaries: Sequence[np.ndarray],
    folds: Mapping[str, int],
    basis: np.ndarray | None,
    rehearsal: bool,
) -> tuple[Retrieval, HeldOut]:
    """Weights that go on training keep their topics' `basis`. All hosts must call this.

    Each item's events are in the order of their ends, and so are its summaries [events, 3, P].
    """
    table, corpus = _corpus(settings, data, items, summaries, folds)
    quotes, keys = not settings.retrieval.table, settings.retrieval
    fold_of_event = np.repeat([v.fold for v in corpus.videos], list(map(len, summaries)))
    if rehearsal:
        count, width = len(fold_of_event), corpus.table.shape[1]
        rows = np.zeros((count, settings.read_phrases), np.int32)
        blank = HeldOut(np.zeros((count, width), np.float32), rows)
        return fit(corpus, Tuning(), table, quotes, basis), blank

    def whole(_: int) -> list[np.ndarray]:
        log.info("Fitting retrieval")
        fitted = fit(corpus, corpus.tuned(), table, quotes, basis)
        return [np.array(dataclasses.astuple(fitted.tuning)), *fitted.arrays()]

    folder = data.store / "retrieval" / hosts.from_first(lambda: _digest(corpus, basis))
    names = ("tuning", *ARRAYS)
    [[values, *arrays]] = stored_arrays([[folder / f"{name}.npy" for name in names]], whole)
    tuning = Tuning(*values.tolist())
    paths = [[folder / f"{name}_{n}.npy" for name in HeldOut._fields] for n in range(keys.folds)]
    by_fold = stored_arrays(paths, lambda number: corpus.held_out(tuning, number))
    places = np.argsort(np.argsort(fold_of_event, kind="stable"))
    held_out = HeldOut(*(np.concatenate(parts)[places] for parts in zip(*by_fold, strict=True)))
    return Retrieval.of(table, quotes, tuning, arrays), held_out


def fit(
    corpus: Corpus, tuning: Tuning, table: PhraseTable, quotes: bool, basis: np.ndarray | None
) -> Retrieval:
    folds = [corpus.fit(tuning, number) for number in range(corpus.settings.retrieval.folds + 1)]
    whole = folds[-1]
    if basis is None:
        centred = corpus.sentences[:SAMPLED_SENTENCES] - whole.map.text_centre
        basis = principal_basis(centred, corpus.settings.ranking.topic_width)
    topics = corpus.topics(folds, tuning, basis)
    return Retrieval(table, quotes, tuning, whole.map, whole.order, topics, basis)


def _corpus(
    settings: OnlineSettings,
    data: Gathered,
    items: Sequence[Item],
    summaries: Sequence[np.ndarray],
    folds: Mapping[str, int],
) -> tuple[PhraseTable, Corpus]:
    keys, texts = settings.retrieval, [[one_line(e.sentence) for e in i.events] for i in items]
    every = phrase_store.embedded(_counted(items, texts), keys.embedder, data.store)
    if keys.table:
        held_out = {name for videos in data.references for name in videos}
        table = phrase_store.phrase_table(items, held_out, keys, data.store)
    else:
        if (lost := len(every.phrases) - keys.max_phrases) > 0:
            log.warning("retrieval.max_phrases leaves out the %d rarest sentences", lost)
        table = phrase_store.subset(every, range(min(keys.max_phrases, len(every.phrases))))
    table = phrase_store.subsample(table, keys.share, settings.seed)

    step = settings.time.frame_seconds
    numbers = {text: number for number, text in enumerate(every.texts)}
    rows = {} if keys.table else {text: number for number, text in enumerate(table.texts)}
    videos = [
        Video(
            folds[item.id],
            summary,
            np.diff(spans_of(item.events))[:, 0].clip(step) / step,
            np.array([numbers[text] for text in own], int),
            np.array([rows.get(text, -1) for text in own], int),
        )
        for item, summary, own in zip(items, summaries, texts, strict=True)
    ]
    fold_of = {bare_id(name): fold for name, fold in folds.items()}
    owners = np.array([fold_of.get(bare_id(phrase.video or ""), -1) for phrase in table.phrases])
    return table, Corpus(settings, videos, every.embeddings, table.embeddings, owners)


def _counted(items: Sequence[Item], texts: Sequence[Sequence[str]]) -> list[Phrase]:
    """Each distinct sentence, with the most frequent first and ties in no meaningful order."""
    counts, videos = Counter(text for own in texts for text in own), defaultdict(set)
    for item, own in zip(items, texts, strict=True):
        for text in own:
            videos[text].add(item.id)
    ranked = sorted(counts, key=lambda text: (-counts[text], zlib.crc32(text.encode()), text))
    return [Phrase(t, counts[t], None if len(videos[t]) > 1 else min(videos[t])) for t in ranked]


def _digest(corpus: Corpus, basis: np.ndarray | None) -> str:
    hashed, settings = hashlib.sha256(), corpus.settings
    arrays = corpus.videos, corpus.sentences, corpus.table, corpus.owners, basis
    for array in map(np.asarray, jax.tree.leaves(arrays)):
        hashed.update(repr(array.shape).encode() + array.tobytes())
    keys = settings.retrieval.folds, settings.read_phrases, settings.retrieval.fusion_k
    return files.digest(VERSION, hashed.hexdigest(), keys, dataclasses.astuple(settings.ranking))
