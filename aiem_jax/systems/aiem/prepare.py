"""From the gathered videos to all that AIEM trains on: phrases, vocabulary and sizes."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from aiem_jax.data import phrase_store
from aiem_jax.data.order import Positions
from aiem_jax.data.prepare import Gathered
from aiem_jax.data.read_ahead import read_ahead
from aiem_jax.data.splits import Item
from aiem_jax.data.token_store import Entry, TokenStore
from aiem_jax.events import Event
from aiem_jax.phrases.table import PhraseTable
from aiem_jax.platform import files
from aiem_jax.settings import Settings
from aiem_jax.systems.aiem import sizing
from aiem_jax.systems.aiem.assets import Assets
from aiem_jax.systems.aiem.batch import Batch
from aiem_jax.systems.aiem.batches import batches
from aiem_jax.systems.aiem.examples import Examples
from aiem_jax.systems.aiem.sampler import Sampler
from aiem_jax.systems.text_decoder import vocabulary_for
from aiem_jax.text.time_tokens import time_format
from aiem_jax.text.vocabulary import Vocabulary

MOST_WINDOW_GROWTH = 6
log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Prepared:
    assets: Assets
    tokens: TokenStore
    entries: dict[str, Entry]  # of all readable videos
    numbers: dict[str, int]  # of the training videos
    sampler: Sampler
    sentences: set[str]  # of all training events
    references: list[dict[str, Sequence[Event]]]  # for validation
    fingerprint: dict[str, str]  # digests of the data, by the argument or key that gave it

    def batches(self, positions: Positions, spare_bytes: int = 0) -> Iterator[Batch]:
        """`spare_bytes` of each device's memory may hold stored tokens."""
        items = self.sampler.items
        steps = read_ahead(
            lambda step: self.sampler.rows(step, positions.batch_size, positions.slots),
            positions.steps,
            threads=1,
        )
        located = (
            (item.entry, self.numbers[item.id], example) for rows in steps for item, example in rows
        )
        tables = self.tokens.on_devices([item.entry for item in items], spare_bytes)
        return batches(located, len(positions.slots), self.tokens, self.assets.sizes, tables)


def prepare(
    settings: Settings, data: Gathered, tokenizer: str | None = None, rehearsal: bool = False
) -> Prepared:
    """`tokenizer` is that of an earlier stage, as JSON. A `rehearsal` reads no tokens."""
    log.disabled = rehearsal  # it is all said when the data is prepared in earnest
    store, tokens, reads, references = data.store, data.tokens, data.reads, data.references
    items = [item for source in data.sources for item in source]
    numbers = {name: number for number, name in enumerate(sorted({item.id for item in items}))}
    held_out = sorted({name for videos in references for name in videos})

    settings = _fit_window(settings.for_features() if reads.features else settings, items)
    table, maps = None, None
    if settings.retrieval.k:
        table = phrase_store.phrase_table(items, held_out, settings.retrieval, store)
    if table is not None and settings.fits_retrieval_map(reads.features):
        if rehearsal:
            width = sizing.vit_spec(settings).pooled_width
            shape = settings.retrieval.folds + 1, width + 1, table.embeddings.shape[1]
            maps = np.zeros(shape, np.float32)
        else:
            maps = phrase_store.retrieval_maps(items, numbers, table, tokens, store)
    if table is not None:
        table = phrase_store.subsample(table, settings.retrieval.share, settings.seed)
    vocabulary = _vocabulary(settings, items, table, tokenizer)
    sampler = Sampler(Examples(settings, vocabulary), items, data.order)
    lengths = sampler.lengths
    if lengths.dropped:
        log.warning("%d events do not fit decoder.max_tokens and are left out", lengths.dropped)
    sizes = sizing.sizes_of(
        settings, vocabulary.ids, lengths.target, lengths.packed, sum(reads.stream_widths)
    )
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
        assets, tokens, data.entries, numbers, sampler, sentences, references, fingerprint
    )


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
    texts = [event.sentence for item in items for event in item.events]
    texts += [
        phrase.text
        for phrase in (table.phrases if table else ())
        for _ in range(min(phrase.count, 2))
    ]
    return vocabulary_for(settings, texts, time_format(settings.time).bins, tokenizer)
