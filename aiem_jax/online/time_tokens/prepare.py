"""From the gathered videos to all that the paper's model trains on."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from aiem_jax.backbones import pretrained
from aiem_jax.data import phrase_store
from aiem_jax.data.order import Positions
from aiem_jax.data.prepare import Gathered
from aiem_jax.data.read_ahead import read_ahead
from aiem_jax.data.splits import Item
from aiem_jax.data.store.token_store import TokenStore
from aiem_jax.online import fitting
from aiem_jax.online.composition import Composition
from aiem_jax.online.settings import OnlineSettings
from aiem_jax.online.text_decoder import vocabulary_for
from aiem_jax.online.time_tokens.batch import Batch
from aiem_jax.online.time_tokens.batches import batches
from aiem_jax.online.time_tokens.composition import TimeTokenComposition
from aiem_jax.online.time_tokens.configured import Sizes
from aiem_jax.online.time_tokens.examples import Examples
from aiem_jax.online.time_tokens.sampler import Sampler
from aiem_jax.online.time_tokens.stage import sizes_of
from aiem_jax.text.time_tokens import time_format

MOST_WINDOW_GROWTH = 6
LONGEST_HORIZON = 604_800
log = logging.getLogger(__name__)


def fitted(settings: OnlineSettings, items: Sequence[Item]) -> dict[str, Any]:
    """Long events get long segments first, since a longer window makes each step slower."""
    time, values = settings.time, dict[str, Any]()
    if time.format != "stream" or not time.fit_window:
        return values
    seconds = fitting.frame_seconds(settings, items) * time.frames_per_segment
    if seconds > time.segment_seconds:
        horizon = min(time.horizon_seconds * seconds / time.segment_seconds, LONGEST_HORIZON)
        values = {"time.segment_seconds": seconds, "time.horizon_seconds": horizon}
        time = settings.fit(values).time
    # A model cannot place a start that lies before everything that it was trained to look at.
    long = np.quantile(fitting.event_lengths(items), 0.95)
    most = min(MOST_WINDOW_GROWTH * time.window, time.horizon_seconds // (2 * time.segment_seconds))
    window = int(min(math.ceil(long / time.segment_seconds) + 1, most))
    if window > time.window and "time.window" not in settings.explicit:
        values["time.window"] = window
        values["time.segments"] = math.ceil(time.segments * window / time.window)
    return values


@dataclass(frozen=True, eq=False)
class Videos:
    """The training videos, as batches."""

    sampler: Sampler
    numbers: Mapping[str, int]
    tokens: TokenStore
    sizes: Sizes

    def batches(self, positions: Positions, spare_bytes: int = 0) -> Iterator[Batch]:
        steps = read_ahead(
            lambda step: self.sampler.rows(step, positions.batch_size, positions.slots),
            positions.steps,
            threads=1,
        )
        located = (
            (item.entry, self.numbers[item.id], example) for rows in steps for item, example in rows
        )
        tables = self.tokens.on_devices([item.entry for item in self.sampler.items], spare_bytes)
        return batches(located, len(positions.slots), self.tokens, self.sizes, tables)


def prepare(
    settings: OnlineSettings, data: Gathered, earlier: Composition | None, rehearsal: bool
) -> tuple[TimeTokenComposition, Videos]:
    """See `online.system.Prepare`."""
    store, tokens, reads, keys = data.store, data.tokens, data.reads, settings.retrieval
    items = [item for source in data.sources for item in source]
    numbers = {name: number for number, name in enumerate(sorted({item.id for item in items}))}
    texts = [event.sentence for item in items for event in item.events]

    table, maps = None, None
    if keys.k:
        held_out = sorted({name for videos in data.references for name in videos})
        table = phrase_store.phrase_table(items, held_out, keys, store)
        if settings.fits_retrieval_map(reads.features) and rehearsal:
            width = pretrained.configured_vit(settings).pooled_width
            maps = np.zeros((keys.folds + 1, width + 1, table.embeddings.shape[1]), np.float32)
        elif settings.fits_retrieval_map(reads.features):
            maps = phrase_store.retrieval_maps(items, numbers, table, tokens, store)
        table = phrase_store.subsample(table, keys.share, settings.seed)
        texts += [phrase.text for phrase in table.phrases for _ in range(min(phrase.count, 2))]

    tokenizer = earlier.vocabulary.json if earlier else None
    vocabulary = vocabulary_for(settings, texts, time_format(settings.time).bins, tokenizer)
    sampler = Sampler(Examples(settings, vocabulary), items, data.order)
    lengths = sampler.lengths
    if lengths.dropped and not rehearsal:
        log.warning("%d events do not fit decoder.max_tokens and are left out", lengths.dropped)
    width = sum(reads.stream_widths)
    sizes = sizes_of(settings, vocabulary.ids, lengths.target, lengths.packed, width)
    model = TimeTokenComposition(settings, sizes, reads, vocabulary, table, maps, numbers)
    return model, Videos(sampler, numbers, tokens, sizes)
