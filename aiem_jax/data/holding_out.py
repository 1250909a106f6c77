"""Keeps training and validation apart, and finds validation videos where none were given."""

import logging
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from aiem_jax.annotations.ids import bare_id
from aiem_jax.data.splits import Item
from aiem_jax.data.token_store import Entry
from aiem_jax.errors import some_of
from aiem_jax.events import Event
from aiem_jax.platform import files

Sources = list[list[Item]]  # of each training file
References = list[dict[str, Sequence[Event]]]  # of each set of annotators
FEWEST_VIDEOS = 4  # to hold any out from
MOST_HELD_OUT = 300

log = logging.getLogger(__name__)


def separate(
    sources: Sources, references: References, entries: Mapping[str, Entry], share: float
) -> tuple[Sources, References]:
    """With no video on both sides, by id or by content. A `share` of 0 changes nothing."""
    names = {name for videos in references for name in videos}
    apart = _without(sources, names, entries)
    both = sorted(_ids(sources) - _ids(apart))
    if both and not share:
        log.warning("%d validation videos are also trained on: %s", len(both), some_of(both))
    if not share:
        return sources, references
    if references and all(apart) and 2 * len(both) <= len(_ids(sources)):
        if both:
            log.warning("%d videos of --val are left out of training: %s", len(both), some_of(both))
        return apart, references
    if references:
        log.warning("--val is not used, since it has most of the training videos")
    return _hold_out(sources, entries, share)


def _hold_out(
    sources: Sources, entries: Mapping[str, Entry], share: float
) -> tuple[Sources, References]:
    chosen: set[str] = set()
    for source in sources:  # the ids alone decide, so that every run holds out the same videos
        names = sorted({item.id for item in source if item.events}, key=files.digest)
        if len(names) >= FEWEST_VIDEOS:
            chosen.update(names[: min(math.ceil(share * len(names)), MOST_HELD_OUT)])
    rest = _without(sources, chosen, entries)
    if not chosen or not all(any(item.events for item in source) for source in rest):
        log.warning("There are too few videos to hold any out, so the model cannot be checked")
        return sources, []
    annotators = defaultdict(list)
    for item in (item for source in sources for item in source):
        if item.id in chosen and item.events:
            annotators[item.id].append(item.events)
    log.info(
        "Holding out %d of the %d training videos for validation: %s",
        *(len(chosen), len(_ids(sources)), some_of(sorted(chosen))),
    )
    return rest, [
        {name: own[number] for name, own in sorted(annotators.items()) if number < len(own)}
        for number in range(max(map(len, annotators.values())))
    ]


def _without(sources: Sources, names: set[str], entries: Mapping[str, Entry]) -> Sources:
    ids, contents = set(map(bare_id, names)), {entries[name].content for name in names}
    return [
        [
            item
            for item in source
            if bare_id(item.id) not in ids and item.entry.content not in contents
        ]
        for source in sources
    ]


def _ids(sources: Sources) -> set[str]:
    return {item.id for source in sources for item in source}
