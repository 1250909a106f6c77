"""From the gathered videos to all that a span model trains on."""

import dataclasses
import hashlib
import math
from collections.abc import Callable, Sequence

import numpy as np

from aiem_jax.backbones import pretrained
from aiem_jax.data.prepare import Gathered
from aiem_jax.data.splits import Item
from aiem_jax.data.store.arrays import stored_arrays
from aiem_jax.errors import AiemError
from aiem_jax.events import by_end, spans_of
from aiem_jax.media.grids import chunks
from aiem_jax.online.composition import Composition
from aiem_jax.online.reducer import Projection
from aiem_jax.online.retrieval.prepare import HeldOut, prepare_retrieval
from aiem_jax.online.settings import OnlineSettings
from aiem_jax.online.spans.composition import SpanComposition, visual_identity
from aiem_jax.online.spans.examples import (
    Examples,
    Labelled,
    edges_of,
    frames_of_events,
    middles_of,
    most_events,
)
from aiem_jax.online.spans.frames import summary
from aiem_jax.online.spans.head import span_lengths
from aiem_jax.online.spans.labels import Labels
from aiem_jax.online.spans.prior import fit_prior
from aiem_jax.online.streams import fit_projection, further_streams
from aiem_jax.online.text_decoder import decoder_spec, sentence_length, vocabulary_for
from aiem_jax.platform import files
from aiem_jax.text.vocabulary import one_line

VERSION = 1  # of the way that projections and summaries are made
SAMPLED_VIDEOS, SAMPLED_FRAMES = 2000, 10_000  # that the projection and the prior are fitted on
VIDEOS_A_PART = 64  # of the summaries, whose parts the hosts share
COVERED = 0.9, 1.05  # the events' share of the videos' time; above that, many events overlap

Arrays = Sequence[np.ndarray]


def prepare(
    settings: OnlineSettings, data: Gathered, earlier: Composition | None, rehearsal: bool
) -> tuple[SpanComposition, Examples]:
    """See `online.system.Prepare`."""
    items = [
        dataclasses.replace(item, events=tuple(sorted(item.events, key=by_end)))
        for source in data.sources
        for item in source
    ]
    labels = _labels(settings, data, items)
    # Validation, where there is any, shows whether naming frames is better.
    names_frames = bool(labels) and not any(data.references) and _events_cover(items)
    settings = settings.fit({"decode.naming": names_frames})
    if settings.decode.naming and not labels:
        raise AiemError("decode.naming needs training events that repeat a short list of labels")
    names = sorted({item.id for item in items})
    folds = {name: number % settings.retrieval.folds for number, name in enumerate(names)}
    sentences = [one_line(event.sentence) for item in items for event in item.events]
    tokenizer = earlier.vocabulary.json if earlier else None
    vocabulary = vocabulary_for(settings, sentences, 0, tokenizer)

    projection, basis = _kept(settings, data, earlier)
    projection, summaries = _projected(settings, data, items, projection, rehearsal)
    retrieval, count = None, len(sentences)
    held_out = HeldOut(np.zeros((count, 1), np.float32), np.zeros((count, 0), np.int32))
    phrases = held_out.prefix
    if settings.retrieval.k:
        inputs = settings, data, items, summaries, folds, basis, rehearsal
        retrieval, held_out = prepare_retrieval(*inputs)
    if retrieval and (prefix_k := settings.retrieval.prefix_k):
        tokens = vocabulary.padded([*retrieval.table.texts, ""], settings.retrieval.phrase_tokens)
        phrases = tokens[held_out.prefix[:, :prefix_k]].reshape(count, -1)

    words = [[*vocabulary.encode(sentence), vocabulary.ids.eos] for sentence in sentences]
    length = sentence_length(words, settings)
    labelled = Labelled(
        [item.entry for item in items for _ in item.events],
        np.concatenate([frames_of_events(item, data) for item in items]),
        np.concatenate(summaries),
        held_out.fused,
        held_out.prefix,
        phrases,
        np.array([own[:length] + [-1] * (length - len(own)) for own in words], np.int32),
    )
    counts = [sum(len(item.events) for item in source) for source in data.sources]
    draws = np.repeat(np.arange(count), np.repeat(data.order.repeats, counts))
    model = SpanComposition(
        settings,
        data.reads,
        vocabulary,
        decoder_spec(settings, vocabulary.ids, settings.decoder.max_tokens),
        length,
        projection,
        retrieval,
        _prior(settings, data, items),
        data.tokens.shapes(items[0].entry).get("tokens", ())[1:],
        pretrained.identity(settings.decoder.name) if settings.decoder.rank else "",
        labels,
        data.tokens.speech,
    )
    if model.speech:
        each = (model.said(data.tokens.words(item.entry), spans_of(item.events)) for item in items)
        said = [text for own in each for text in own]
        labelled = labelled._replace(said=said, spoken=model.spoken(said))
    events_a_crop = most_events(items, settings)
    return model, Examples(settings, data, folds, labelled, draws, events_a_crop, labels)


def _labels(settings: OnlineSettings, data: Gathered, items: Sequence[Item]) -> Labels | None:
    if not settings.may_name_frames:
        return None
    middles = (middles_of(item, data) for item in items)
    return Labels.fit(items, middles, settings.spans.most_labels)


def _events_cover(items: Sequence[Item]) -> bool:
    labelled = sum(event.end - event.start for item in items for event in item.events)
    return COVERED[0] <= labelled / sum(item.entry.duration for item in items) <= COVERED[1]


def _kept(
    settings: OnlineSettings, data: Gathered, earlier: Composition | None
) -> tuple[Projection | None, np.ndarray | None]:
    """The projection and the topics' basis of weights that go on reading the same inputs."""
    if not isinstance(earlier, SpanComposition):
        return None, None
    was, projection, basis = earlier.settings, None, None
    if visual_identity(was, earlier.reads) == visual_identity(settings, data.reads):
        projection = earlier.projection
    if earlier.retrieval and settings.retrieval.k:
        embedder = earlier.retrieval.table.embedder_identity
        same_embedder = embedder == pretrained.identity(settings.retrieval.embedder)
        if same_embedder and was.ranking.topic_width == settings.ranking.topic_width:
            basis = earlier.retrieval.topic_basis
    return projection, basis


def _projected(
    settings: OnlineSettings,
    data: Gathered,
    items: Sequence[Item],
    kept: Projection | None,
    rehearsal: bool,
) -> tuple[Projection, list[np.ndarray]]:
    """The projection and each item's summaries. They take a pass over all frames, so are stored."""

    def stored(names: list[list[str]], make: Callable[[int], Arrays]) -> Sequence[Arrays]:
        if rehearsal:
            return list(map(make, range(len(names))))
        folder = data.store / "summaries"
        return stored_arrays([[folder / f"{name}.npy" for name in own] for own in names], make)

    def digest(some: Sequence[Item], *more: object) -> str:
        contents = [item.entry.content for item in some]
        return files.digest(VERSION, data.tokens.store.key, contents, *more)

    def fit(_: int) -> Projection:
        return fit_projection(_sampled_frames(items, data), *sizes)

    sizes = further_streams(settings, data.reads), settings.spans.components
    names = [f"{digest(items, sizes)}.{name}" for name in Projection._fields]
    projection = kept or Projection(*stored([names], fit)[0])

    def summarise(number: int) -> Arrays:
        each = [_summaries(item, data, projection, settings) for item in parts[number]]
        return [np.concatenate(each)]

    parts, window = list(chunks(items, VIDEOS_A_PART)), settings.time.window_frames
    space = [hashlib.sha256(array.tobytes()).hexdigest() for array in projection]
    keys = [digest(own, [item.annotation_digest for item in own], space, window) for own in parts]
    made = stored([[f"{key}.events"] for key in keys], summarise)
    ends = np.cumsum([len(item.events) for item in items])
    return projection, np.split(np.concatenate([own for [own] in made]), ends[:-1])


def _sampled_frames(items: Sequence[Item], data: Gathered) -> np.ndarray:
    some = items[:: 1 + len(items) // SAMPLED_VIDEOS]
    videos = (data.tokens.array(item.entry, "pooled") for item in some)
    most = math.ceil(SAMPLED_FRAMES / len(some))
    return np.concatenate([rows[:: len(rows) // most or 1] for rows in videos], dtype=np.float32)


def _summaries(
    item: Item, data: Gathered, projection: Projection, settings: OnlineSettings
) -> np.ndarray:
    """[events, 3, P]"""
    pooled = data.tokens.array(item.entry, "pooled").astype(np.float32)  # once, since that is slow
    found = np.zeros((len(item.events), 3, projection.basis.shape[1]), np.float32)
    for number, (first, after) in enumerate(frames_of_events(item, data) if len(pooled) else ()):
        window = settings.time.window_frames
        found[number] = summary(pooled[:after], after - first, projection, window)
    return found


def _prior(settings: OnlineSettings, data: Gathered, items: Sequence[Item]) -> np.ndarray:
    def in_frames(item: Item) -> tuple[int, np.ndarray]:
        edges = edges_of(item, data)
        return len(edges) - 1, np.interp(spans_of(item.events), edges, np.arange(len(edges)))

    lengths = span_lengths(settings.spans.lengths, settings.time.window_frames)
    some = items[:: 1 + len(items) // SAMPLED_VIDEOS]
    return fit_prior(map(in_frames, some), lengths, settings.crop_frames)
