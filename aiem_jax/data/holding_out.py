"""Keeps training and validation apart, and finds validation videos where none were given."""

import json
import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from etils import epath

from aiem_jax.annotations.ids import bare_id
from aiem_jax.annotations.records import Annotations, folded
from aiem_jax.data.splits import Item
from aiem_jax.data.store.token_store import Entry
from aiem_jax.errors import some_of
from aiem_jax.events import Event
from aiem_jax.platform import files

Sources = list[list[Item]]  # of each training file
References = list[dict[str, Sequence[Event]]]  # of each set of annotators
Groups = Mapping[str, str]  # by video id, for the videos that have one
FEWEST_VIDEOS = 4  # to hold any out from
MOST_HELD_OUT = 300

log = logging.getLogger(__name__)


def groups_of(sets: Iterable[Annotations]) -> Groups:
    """Each video's group, without the differences that typing brings."""
    return {id: folded(video.group) for own in sets for id, video in own.items() if video.group}


def split_fingerprint(sources: Sources, references: References) -> dict[str, str]:
    annotations = [[item.annotation_digest for item in source] for source in sources]
    return {"--train": files.digest(annotations), "--val": files.digest(repr(references))}


def recorded_fingerprint(workdir: epath.Path) -> dict[str, str]:
    """That of the run in the folder. It is empty if there is none."""
    try:
        return dict(json.loads((workdir / "run.json").read_text())["data"])
    except (OSError, ValueError, LookupError, TypeError):
        return {}


def separate(
    sources: Sources,
    references: References,
    entries: Mapping[str, Entry],
    share: float,
    groups: Groups,
    recorded: Mapping[str, str],
) -> tuple[Sources, References]:
    """With no video on both sides, by id, content or group. A `share` of 0 changes nothing.

    `recorded` is the fingerprint of a run that resumes, which keeps the split that it began with.
    """
    if recorded and share:
        earlier = _split_of_earlier_releases(sources, references, entries, share)
        if split_fingerprint(*earlier).items() <= recorded.items():
            return earlier
    apart = _without(sources, _names(references), entries, groups)
    both = sorted(_ids(sources) - _ids(apart))
    shared = "videos or groups" if groups else "videos"
    if both and not share:
        log.warning("Validation's %s are also trained on: %s", shared, some_of(both))
    if not share:
        return sources, references
    if references and _is_most(apart, sources):
        if both:
            log.warning("The %s of --val are left out of training: %s", shared, some_of(both))
        return apart, references
    if references:
        log.warning(
            "--val is not used, since it has most of the training %s, by name or content", shared
        )
    chosen = {name for source in sources for name in _choose(source, share, groups)}
    rest = _without(sources, chosen, entries, groups)
    if not chosen or not all(any(item.events for item in source) for source in rest):
        log.warning("There are too few %s to hold any out, so the model cannot be checked", shared)
        return sources, []
    held_groups = sorted({groups[name] for name in chosen if name in groups})
    log.info(
        "Holding out %d of the %d training videos for validation%s: %s",
        len(chosen),
        len(_ids(sources)),
        f" (group {some_of(held_groups)})" if held_groups else "",
        some_of(sorted(chosen)),
    )
    return rest, _as_references(item for own in sources for item in own if item.id in chosen)


def _choose(source: Sequence[Item], share: float, groups: Groups) -> list[str]:
    """A group, or a video that has none, is held out if the hash of its name is under the share.

    So its side does not depend on the other videos, except at the limits: something with an event
    is held out, and at most half of the videos are.
    """
    names, eventful = sorted(_ids([list(source)])), {item.id for item in source if item.events}
    if len(names) < FEWEST_VIDEOS:
        return []
    by_hash = defaultdict(list)
    for name in names:
        digest = files.digest(groups.get(name) or bare_id(name))
        by_hash[int(digest, 16) / 16 ** len(digest)].append(name)
    chosen: list[str] = []
    for hash, members in sorted(by_hash.items()):
        needed = eventful.isdisjoint(chosen) and not eventful.isdisjoint(members)
        count = len(chosen) + len(members)
        if 2 * count <= len(names) and (needed or (hash < share and count <= MOST_HELD_OUT)):
            chosen += members
    return [] if eventful.isdisjoint(chosen) else chosen


def _split_of_earlier_releases(
    sources: Sources, references: References, entries: Mapping[str, Entry], share: float
) -> tuple[Sources, References]:
    """They knew no groups, and without --val they held out the first videos by hash."""
    apart = _without(sources, _names(references), entries, {})
    if references and _is_most(apart, sources):
        return apart, references
    chosen: set[str] = set()
    for source in sources:
        names = sorted({item.id for item in source if item.events}, key=files.digest)
        if len(names) >= FEWEST_VIDEOS:
            chosen.update(names[: min(math.ceil(share * len(names)), MOST_HELD_OUT)])
    held = _as_references(i for own in sources for i in own if i.id in chosen and i.events)
    return _without(sources, chosen, entries, {}), held


def _is_most(rest: Sources, sources: Sources) -> bool:
    return all(rest) and 2 * len(_ids(rest)) >= len(_ids(sources))


def _as_references(items: Iterable[Item]) -> References:
    annotators = defaultdict(list)
    for item in items:
        annotators[item.id].append(item.events)
    return [
        {name: own[number] for name, own in sorted(annotators.items()) if number < len(own)}
        for number in range(max(map(len, annotators.values()), default=0))
    ]


def _without(
    sources: Sources, names: set[str], entries: Mapping[str, Entry], groups: Groups
) -> Sources:
    ids, contents = set(map(bare_id, names)), {entries[name].main_content for name in names}
    held_groups = {groups[name] for name in names if name in groups}
    return [
        [
            item
            for item in source
            if bare_id(item.id) not in ids
            and item.entry.main_content not in contents
            and groups.get(item.id) not in held_groups
        ]
        for source in sources
    ]


def _names(references: References) -> set[str]:
    return {name for videos in references for name in videos}


def _ids(sources: Sources) -> set[str]:
    return {item.id for source in sources for item in source}
