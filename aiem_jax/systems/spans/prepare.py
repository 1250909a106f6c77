"""From the gathered videos to all that a span model trains on."""

import hashlib
import logging
import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from aiem_jax.annotations.ids import bare_id
from aiem_jax.data import phrase_store
from aiem_jax.data.prepare import Gathered
from aiem_jax.data.splits import Item
from aiem_jax.data.store import stored_arrays
from aiem_jax.events import Event, spans_of
from aiem_jax.phrases.corpus import Phrase
from aiem_jax.platform import files
from aiem_jax.systems.spans import frames, retrieval_fit, retrieval_store
from aiem_jax.systems.spans.assets import Assets, Retrieval
from aiem_jax.systems.spans.frames import Projection
from aiem_jax.systems.spans.retrieval import Tuning
from aiem_jax.systems.spans.settings import SpansSettings
from aiem_jax.systems.spans.writer import Prompt
from aiem_jax.systems.text_decoder import decoder_spec, vocabulary_for
from aiem_jax.text.vocabulary import one_line

VERSION = 1  # of the way that projections and summaries are made
SAMPLED_ROWS = 10_000  # that the projection is fitted on
WHOLE_SENTENCES = 0.95  # this share fits; the decoder learns only the beginning of the others

Arrays = Sequence[np.ndarray]
log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Prepared:
    assets: Assets
    data: Gathered
    folds: Mapping[str, int]  # of the training videos
    prompts: Prompt  # of all training events
    tokens: np.ndarray  # int32 [events, L]
    draws: np.ndarray  # each event's number, as often as its file is repeated


def prepare(
    settings: SpansSettings,
    data: Gathered,
    tokenizer: str | None,
    earlier: Assets | None,
    rehearsal: bool = False,
) -> Prepared:
    """Weights that go on training keep their `tokenizer`, and the `earlier` model's projections.

    A `rehearsal` is on blank rows, and is only to have the right shapes.
    """
    items = [item for source in data.sources for item in source]
    events = [sorted(item.events, key=lambda event: (event.end, event.start)) for item in items]
    sentences = [one_line(event.sentence) for own in events for event in own]
    names = sorted({item.id for item in items})
    folds = {name: number % settings.retrieval.folds for number, name in enumerate(names)}

    projection, summaries = _projected(settings, data, items, events, earlier, rehearsal)
    retrieval, meanings = None, np.zeros((len(sentences), 1), np.float32)
    if settings.retrieval.k:
        retrieval, meanings = _retrieval(
            settings, data, items, events, summaries, folds, earlier, rehearsal
        )

    vocabulary = vocabulary_for(settings, sentences, 0, tokenizer)
    words = [[*vocabulary.encode(sentence), vocabulary.ids.eos] for sentence in sentences]
    length = sentence_length(words, settings)
    tokens = np.array([own[:length] + [-1] * (length - len(own)) for own in words], np.int32)
    decoder = decoder_spec(settings, vocabulary.ids, settings.decoder.max_tokens)

    counts = [sum(len(item.events) for item in source) for source in data.sources]
    draws = np.repeat(np.arange(len(sentences)), np.repeat(data.order.repeats, counts))
    (log.debug if rehearsal else log.info)(
        "Prepared %d training videos with %d events, %d validation videos and %d phrases",
        len(names),
        len(sentences),
        len({name for videos in data.references for name in videos}),
        len(retrieval.table.phrases) if retrieval else 0,
    )
    assets = Assets(settings, data.reads, vocabulary, decoder, length, projection, retrieval)
    prompts = Prompt(np.concatenate(summaries), meanings)
    return Prepared(assets, data, folds, prompts, tokens, draws)


def sentence_length(sentences: Sequence[Sequence[int]], settings: SpansSettings) -> int:
    """The tokens that a decoder learns of each sentence, and the most that it writes."""
    length = math.ceil(np.quantile([len(own) for own in sentences], WHOLE_SENTENCES))
    return min(length + -length % 8, settings.decoder.max_tokens)


def _projected(
    settings: SpansSettings,
    data: Gathered,
    items: Sequence[Item],
    events: Sequence[Sequence[Event]],
    earlier: Assets | None,
    rehearsal: bool,
) -> tuple[Projection, list[np.ndarray]]:
    """The projection and each item's summaries. They take a pass over all rows, so are stored."""
    rows = [VERSION, data.tokens.store.key, [item.entry.content for item in items]]

    def kept(key: str, names: Sequence[str], make: Callable[[], Arrays]) -> Arrays:
        paths = [data.store / "summaries" / f"{key}.{name}.npy" for name in names]
        return make() if rehearsal else stored_arrays(paths, make)

    def fit() -> Projection:
        return Projection.fit(_sampled_rows(items, data))

    def summarise() -> Arrays:
        pairs = zip(items, events, strict=True)
        return [np.concatenate([_summaries(*pair, data, projection, settings) for pair in pairs])]

    if earlier:
        projection = earlier.projection
    else:
        projection = Projection(*kept(files.digest(rows), Projection._fields, fit))
    spaces = [hashlib.sha256(array.tobytes()).hexdigest() for array in projection]
    annotations = [item.annotation_digest for item in items]
    key = files.digest(rows, spaces, annotations, settings.time.window_frames)
    [summaries] = kept(key, ["events"], summarise)
    return projection, np.split(summaries, np.cumsum([len(own) for own in events])[:-1])


def _sampled_rows(items: Sequence[Item], data: Gathered) -> np.ndarray:
    some = items[:: 1 + len(items) // 2000]
    videos = (data.tokens.array(item.entry, "pooled") for item in some)
    most = math.ceil(SAMPLED_ROWS / len(some))
    return np.concatenate([rows[:: len(rows) // most or 1] for rows in videos], dtype=np.float32)


def _summaries(
    item: Item,
    events: Sequence[Event],
    data: Gathered,
    projection: Projection,
    settings: SpansSettings,
) -> np.ndarray:
    """[events, 3, P]"""
    rows = data.tokens.array(item.entry, "pooled").astype(np.float32)  # once, since that is slow
    window = settings.time.window_frames
    found = np.zeros((len(events), 3, projection.basis.shape[1]), np.float32)
    for number, span in enumerate(frames_of_events(item, events, data)):
        found[number] = frames.summary(rows[: span.stop], len(span), projection, window)
    return found


def frames_of_events(item: Item, events: Sequence[Event], data: Gathered) -> list[range]:
    """At least one frame for each, or an empty list for a video that is too short to have any."""
    if not (count := len(data.tokens.array(item.entry, "pooled"))):
        return []
    step = data.tokens.settings.time.frame_seconds
    edges = frames.frame_edges(count, item.entry.duration, step, data.reads.features)
    spans = np.searchsorted((edges[1:] + edges[:-1]) / 2, spans_of(events)).tolist()
    firsts = [min(first, count - 1) for first, _ in spans]
    return [
        range(first, max(span[1], first + 1)) for first, span in zip(firsts, spans, strict=True)
    ]


def _retrieval(
    settings: SpansSettings,
    data: Gathered,
    items: Sequence[Item],
    events: Sequence[Sequence[Event]],
    summaries: Sequence[np.ndarray],
    folds: Mapping[str, int],
    earlier: Assets | None,
    rehearsal: bool,
) -> tuple[Retrieval, np.ndarray]:
    """Also each event's retrieved meaning [events, E], by a map that never saw its video."""
    keys, texts = settings.retrieval, [[one_line(e.sentence) for e in own] for own in events]
    every = phrase_store.embedded(_counted(items, texts), keys.embedder, data.store)
    if keys.table:
        held_out = {name for videos in data.references for name in videos}
        table = phrase_store.phrase_table(items, held_out, keys, data.store)
    else:
        table = phrase_store.subset(every, range(min(keys.max_phrases, len(every.phrases))))
    table = phrase_store.subsample(table, keys.share, settings.seed)

    step = settings.time.frame_seconds
    numbers = {text: number for number, text in enumerate(every.texts)}
    rows = {} if keys.table else {text: number for number, text in enumerate(table.texts)}
    videos = [
        retrieval_fit.Video(
            folds[item.id],
            summary,
            np.diff(spans_of(timed))[:, 0].clip(step) / step,
            np.array([numbers[text] for text in own], int),
            np.array([rows.get(text, -1) for text in own], int),
        )
        for item, timed, summary, own in zip(items, events, summaries, texts, strict=True)
    ]
    fold_of = {bare_id(name): fold for name, fold in folds.items()}
    owners = np.array([fold_of.get(bare_id(phrase.video or ""), -1) for phrase in table.phrases])
    corpus = retrieval_fit.Corpus(
        videos, every.embeddings, table.embeddings, owners, keys.folds, keys.k
    )
    basis = earlier.retrieval.topic_basis if earlier and earlier.retrieval else None
    if rehearsal:
        return retrieval_store.fit(corpus, Tuning(), table, not keys.table, basis)
    return retrieval_store.tuned(corpus, table, not keys.table, basis, data.store)


def _counted(items: Sequence[Item], texts: Sequence[Sequence[str]]) -> list[Phrase]:
    """Each distinct sentence, with the most frequent first and ties in no meaningful order."""
    counts, videos = Counter(text for own in texts for text in own), defaultdict(set)
    for item, own in zip(items, texts, strict=True):
        for text in own:
            videos[text].add(item.id)
    ranked = sorted(counts, key=lambda text: (-counts[text], zlib.crc32(text.encode()), text))
    return [Phrase(t, counts[t], None if len(videos[t]) > 1 else min(videos[t])) for t in ranked]
