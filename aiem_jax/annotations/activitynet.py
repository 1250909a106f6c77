"""JSON keyed by video: ActivityNet Captions, TACoS, YouCook2, COIN and predictions."""

import logging
from collections.abc import Mapping
from typing import Any

from aiem_jax.annotations.json_fields import (
    duration_of,
    events_of,
    expect,
    listed_events,
    number,
    typed_field,
)
from aiem_jax.annotations.records import Contents, Entry, Split, contents, folded
from aiem_jax.errors import AiemError, some_of
from aiem_jax.events import Event

PREDICTIONS = "predictions"
_SUBSETS = {"train": "training", "val": "validation", "test": "testing"}

log = logging.getLogger(__name__)


def read_activitynet(videos: Mapping[str, Any], name: str) -> Contents:
    """TACoS has the same layout, with an "fps" for each video and its times in frames."""
    entries: list[tuple[str, float | None, list[Event]]] = []
    rates = {}
    for id, video in videos.items():
        place = f"{name}, video {id}"
        times, texts = (typed_field(video, key, list, place) for key in ("timestamps", "sentences"))
        duration = duration_of(video, place)
        if video.get("fps") and (rate := number(video["fps"], f"{place}: the fps")) > 0:
            rates[id] = rate
            if not duration and video.get("num_frames"):
                duration = number(video["num_frames"], f"{place}: num_frames") / rate
        entries.append((id, duration, events_of(times, texts, place)))
    if not rates or not _are_frames(entries, name):
        return contents("ActivityNet Captions", name, entries)
    if lacking := videos.keys() - rates.keys():
        raise AiemError(f'{name} has times in frames, and no "fps" for {some_of(sorted(lacking))}')
    in_seconds = (
        (id, duration, [Event(e.start / rates[id], e.end / rates[id], e.sentence) for e in events])
        for id, duration, events in entries
    )
    return contents('TACoS, with frames divided by "fps"', name, in_seconds)


def _are_frames(entries: list[tuple[str, float | None, list[Event]]], name: str) -> bool:
    """Frames run far past the duration, and seconds do not."""
    beyond = [max(e.end for e in own) > 2 * length for _, length, own in entries if length and own]
    times = [time for _, _, events in entries for e in events for time in (e.start, e.end)]
    if not beyond and times and all(time.is_integer() for time in times):
        raise AiemError(
            f'{name} has "fps" and whole numbers as times, which may be frames or seconds: give '
            'each video its "duration" or "num_frames"'
        )
    return 2 * sum(beyond) > len(beyond)


def read_database(database: Mapping[str, Any], name: str, split: Split) -> Contents:
    """YouCook2 has a "sentence" for each step. COIN has a "label", and no validation subset."""
    subsets = {
        id: folded(str(expect(video, dict, f"{name}, video {id}").get("subset", _SUBSETS[split])))
        for id, video in database.items()
    }
    steps = (video.get(_steps_key(video)) for video in database.values())
    step = next((own[0] for own in steps if own and isinstance(own, list)), None)
    is_coin = isinstance(step, dict) and "label" in step and "sentence" not in step
    subset = _SUBSETS[split]
    if is_coin and split == "val" and subset not in subsets.values():
        subset = _SUBSETS["test"]
    entries: list[Entry] = []
    for id in (id for id in database if subsets[id] == subset):
        place = f"{name}, video {id}"
        own = typed_field(database[id], _steps_key(database[id]), list, place)
        events = listed_events(own, "segment", ("sentence", "label"), place)
        entries.append((id, duration_of(database[id], place), events))
    if not entries:
        raise AiemError(f'{name} has no videos whose "subset" is "{subset}"')
    if strays := [id for id in database if subsets[id] not in _SUBSETS.values()]:
        known = ", ".join(_SUBSETS.values())
        shown = some_of(f"{id} ({database[id]['subset']!r})" for id in strays)
        log.warning('%s: left out, as the "subset" is none of %s: %s', name, known, shown)
    return contents(f"{'COIN' if is_coin else 'YouCook2'}'s {subset} subset", name, entries)


def _steps_key(video: Mapping[str, Any]) -> str:
    return "annotation" if "annotation" in video else "annotations"  # COIN's, or YouCook2's


def read_results(results: Mapping[str, Any], name: str) -> Contents:
    """The challenge's submissions call the text "sentence", and TimeChat's call it "caption"."""
    entries = (
        (id, None, listed_events(own, "timestamp", ("sentence", "caption"), f"{name}, video {id}"))
        for id, own in results.items()
    )
    return contents(PREDICTIONS, name, entries)
