"""From the user's files to all that training reads. Whatever is already stored is reused."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from etils import epath

from aiem_jax import files, hosts
from aiem_jax.data import phrase_store, splits
from aiem_jax.data.assets import Assets, Reads
from aiem_jax.data.examples import Examples
from aiem_jax.data.splits import AnnotationFile, Inputs, Item
from aiem_jax.data.token_store import Entry, TokenStore
from aiem_jax.errors import AiemError, some_of
from aiem_jax.events import Event
from aiem_jax.models import pretrained, sizing
from aiem_jax.phrases.table import PhraseTable
from aiem_jax.settings import Settings
from aiem_jax.text.targets import usable
from aiem_jax.text.time_tokens import time_format
from aiem_jax.text.vocabulary import Vocabulary

LEFT_OUT = "left_out.txt"
MOST_WINDOW_GROWTH = 6
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Dataset:
    inputs: Inputs
    train: Sequence[str]  # annotation files
    validation: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class Prepared:
    assets: Assets
    tokens: TokenStore
    entries: dict[str, Entry]  # of all readable videos
    numbers: dict[str, int]  # of the training videos
    records: list[Sequence[dict[str, Any]]]  # of each training file
    sentences: set[str]  # of all training events
    references: list[dict[str, Sequence[Event]]]  # for validation
    fingerprint: dict[str, str]  # digests of the data, by the argument or key that gave it


@dataclass(frozen=True, eq=False)
class Gathered:
    """The readable videos, with stored tokens and annotations. Both systems start here."""

    store: epath.Path
    tokens: TokenStore
    entries: dict[str, Entry]
    sources: list[list[Item]]  # of each training file
    references: list[dict[str, Sequence[Event]]]
    reads: Reads

    @property
    def fingerprint(self) -> dict[str, str]:
        annotations = [[item.annotation_digest for item in source] for source in self.sources]
        contents = [entry.content for entry in self.entries.values()]
        return {
            "--train": files.digest(annotations),
            "--val": files.digest(repr(self.references)),
            "--features" if self.reads.features else "--videos": files.digest(contents),
            "vision.name": self.reads.vit_identity,
        }


def gather(settings: Settings, dataset: Dataset, workdir: epath.Path) -> Gathered:
    store = files.absolute(settings.data.store or workdir / "store")
    from_features = dataset.inputs.videos is None
    if len(settings.data.repeats) not in (0, len(dataset.train)):
        raise AiemError(
            f"data.repeats needs a number for each of the {len(dataset.train)} training files"
        )
    train = [AnnotationFile.read(path, "train") for path in dataset.train]
    validation = [AnnotationFile.read(path, "val") for path in dataset.validation]
    if from_features:
        settings = settings.override({"vision.grid": 1, "vision.tokens": "pooled"})
    _fetch_models(settings, from_features)

    hosts.on_first(lambda: files.remove_scratch(store, depth=2, idle_seconds=3600))
    tokens = TokenStore(store, settings, from_features)
    entries, stream_names = _readable_videos([*train, *validation], dataset.inputs, tokens, workdir)
    sources = [_items(file, entries) for file in train]
    references = splits.references(validation, {name: e.duration for name, e in entries.items()})
    trained_on = {item.id for source in sources for item in source}
    if both := sorted({name for videos in references for name in videos} & trained_on):
        log.warning("%d validation videos are also trained on: %s", len(both), some_of(both))
    reads = Reads("", stream_names, sources[0][0].entry.widths)
    if not from_features:
        reads = Reads(pretrained.identity(settings.vision.name))
    return Gathered(store, tokens, entries, sources, references, reads)


def prepare(
    settings: Settings, dataset: Dataset, workdir: epath.Path, tokenizer: str | None = None
) -> Prepared:
    """`tokenizer` is that of an earlier stage, as JSON."""
    data = gather(settings, dataset, workdir)
    store, tokens, reads, references = data.store, data.tokens, data.reads, data.references
    items = [item for source in data.sources for item in source]
    numbers = {name: number for number, name in enumerate(sorted({item.id for item in items}))}
    held_out = sorted({name for videos in references for name in videos})

    settings = _fit_window(tokens.settings, items)
    table, maps = None, None
    if settings.retrieval.k:
        table = phrase_store.phrase_table(items, held_out, settings.retrieval, store)
    if table is not None and settings.fits_retrieval_map(reads.features):
        maps = phrase_store.retrieval_maps(items, numbers, table, tokens, store)
    if table is not None:
        table = phrase_store.subsample(table, settings.retrieval.share, settings.seed)
    vocabulary = _vocabulary(settings, items, table, tokenizer)
    lengths = Examples(settings, vocabulary).lengths((i.events, i.entry.duration) for i in items)
    if lengths.dropped:
        log.warning("%d events do not fit decoder.max_tokens and are left out", lengths.dropped)
    sizes = sizing.sizes_of(
        settings, vocabulary.ids, lengths.target, lengths.packed, sum(reads.stream_widths)
    )

    from aiem_jax.data.records import stored_records  # imports TensorFlow, which takes a while

    records = [stored_records(source, store) for source in data.sources]
    log.info(
        "Prepared %d training videos with %d events, %d validation videos and %d phrases",
        len(numbers),
        sum(len(item.events) for item in items),
        len(held_out),
        len(table.phrases) if table else 0,
    )
    fingerprint = data.fingerprint | {
        "retrieval.embedder": table.embedder_identity if table else "",
        "retrieval.table": files.digest(table.texts if table else None),
        "decoder.name": files.digest(vocabulary.json),
    }
    sentences = {event.sentence for item in items for event in item.events}
    assets = Assets(settings, sizes, reads, vocabulary, table, maps)
    return Prepared(
        assets, tokens, data.entries, numbers, records, sentences, references, fingerprint
    )


def _fetch_models(settings: Settings, from_features: bool) -> None:
    """So that a wrong name stops the run now, and not after hours of encoding."""
    if not from_features:
        sizing.vit_spec(settings)
    for name in (
        settings.retrieval.embedder if settings.retrieval.k else "",
        settings.decoder.name,
    ):
        if name and settings.system == "aiem":
            pretrained.text_spec(name)
            pretrained.model_file(name, "model.safetensors")
            pretrained.model_file(name, "tokenizer.json")


def _readable_videos(
    annotations: Sequence[AnnotationFile], inputs: Inputs, tokens: TokenStore, workdir: epath.Path
) -> tuple[dict[str, Entry], tuple[str, ...]]:
    durations = splits.durations(annotations)
    found = inputs.find(list(durations))
    splits.require_most(annotations, found.problems, inputs)
    entries, problems = tokens.inspect(found.files, durations)
    problems |= found.problems | splits.odd_widths(entries)
    splits.require_most(annotations, problems, inputs)
    problems |= tokens.fill({name: e for name, e in entries.items() if name not in problems})
    splits.require_most(annotations, problems, inputs)
    splits.report_left_out(problems, len(durations))
    if problems and hosts.is_first():
        lines = (f"{name}: {cause}\n" for name, cause in sorted(problems.items()))
        files.write_text(workdir / LEFT_OUT, "".join(lines))
        log.warning("They are all listed in %s", workdir / LEFT_OUT)
    elif hosts.is_first():
        (workdir / LEFT_OUT).unlink(missing_ok=True)
    return {name: entry for name, entry in entries.items() if name not in problems}, found.streams


def _items(file: AnnotationFile, entries: dict[str, Entry]) -> list[Item]:
    items, annotated = [], 0
    for videos in file.sets:
        for name in sorted(videos.keys() & entries.keys()):
            events = usable(videos[name].events, entries[name].duration)
            annotated += len(videos[name].events)
            items.append(Item(name, entries[name], tuple(events)))
    kept = sum(len(item.events) for item in items)
    lost = (
        f"{annotated - kept} of the {annotated} events of {file.path} are reversed, empty or "
        "after their video's end"
    )
    if 2 * kept <= annotated:
        raise AiemError(f"{lost}. Times must be in seconds")
    if kept < annotated:
        log.warning("%s, and are left out", lost)
    return items


def _fit_window(settings: Settings, items: Sequence[Item]) -> Settings:
    """A model cannot place a start that lies before everything it was trained to look at."""
    time = settings.time
    if time.format != "stream" or not time.fit_window:
        return settings
    long = np.quantile([event.end - event.start for item in items for event in item.events], 0.95)
    most = min(
        MOST_WINDOW_GROWTH * time.window, int(time.horizon_seconds / time.segment_seconds / 2)
    )
    window = min(math.ceil(long / time.segment_seconds) + 1, most)
    if window <= time.window:
        return settings
    log.info("Events last up to about %.0f s, so time.window grows to %d segments", long, window)
    segments = math.ceil(time.segments * window / time.window)
    return settings.override({"time.window": window, "time.segments": segments})


def _vocabulary(
    settings: Settings, items: Sequence[Item], table: PhraseTable | None, tokenizer: str | None
) -> Vocabulary:
    bins = time_format(settings.time).bins
    if tokenizer is not None:
        return Vocabulary(tokenizer, bins)
    if settings.decoder.name:
        return Vocabulary(
            pretrained.model_file(settings.decoder.name, "tokenizer.json").read_bytes().decode(),
            bins,
        )
    texts = [event.sentence for item in items for event in item.events]
    texts += [
        phrase.text
        for phrase in (table.phrases if table else ())
        for _ in range(min(phrase.count, 2))
    ]
    return Vocabulary.learn(texts, settings.decoder.vocabulary_size, bins)
