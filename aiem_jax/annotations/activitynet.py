"""JSON keyed by video: ActivityNet Captions, TACoS, YouCook2, COIN, THUMOS14 and predictions.

- ActivityNet Captions has the layout `{"ID": {"duration": 70.2, "timestamps": [[4.5, 31]],
  "sentences": ["..."]}}`. The `duration` is optional.
- TACoS has the same layout in frames, with `fps` and either `num_frames` or `duration`.
- YouCook2, COIN and THUMOS14 keep all subsets in one file, and `--train` and `--val` each read
  their own. THUMOS14 trains on `Validation`, and is scored on `Test`.
"""

import logging
from collections.abc import Mapping
from typing import Any

from aiem_jax.annotations.context import Context
from aiem_jax.annotations.json_fields import (
    duration_of,
    events_of,
    expect,
    first_of,
    group_of,
    has,
    listed_events,
    number,
    typed_field,
)
from aiem_jax.annotations.records import Contents, Entry, contents, divided, folded
from aiem_jax.errors import AiemError, some_of

PREDICTIONS = "predictions"
_SUBSETS = {"train": "training", "val": "validation", "valid": "validation", "test": "testing"}

log = logging.getLogger(__name__)


def read_activitynet(videos: Mapping[str, Any], context: Context) -> Contents:
    """TACoS has the same layout, with an "fps" for each video and its times in frames."""
    name, entries, rates = context.name, [], {}
    for id, video in videos.items():
        place = f"{name}, video {id}"
        times, texts = (typed_field(video, key, list, place) for key in ("timestamps", "sentences"))
        duration = duration_of(video, place)
        if video.get("fps") and (rate := number(video["fps"], f"{place}: the fps")) > 0:
            rates[id] = rate
            if not duration and video.get("num_frames"):
                duration = number(video["num_frames"], f"{place}: num_frames") / rate
        group = group_of(video, context.chosen, place)
        entries.append(Entry(id, events_of(times, texts, place), duration, group))
    if not rates or not _are_frames(entries, name):
        return contents("ActivityNet Captions", name, entries)
    if lacking := videos.keys() - rates.keys():
        raise AiemError(f'{name} has times in frames, and no "fps" for {some_of(sorted(lacking))}')
    in_seconds = (e._replace(events=divided(e.events, rates[e.id])) for e in entries)
    return contents('TACoS, with frames divided by "fps"', name, in_seconds)


def _are_frames(entries: list[Entry], name: str) -> bool:
    """Frames run far past the duration, and seconds do not."""
    beyond = [max(e.end for e in own) > 2 * end for _, own, end, _ in entries if end and own]
    times = [time for entry in entries for e in entry.events for time in (e.start, e.end)]
    if not beyond and times and all(time.is_integer() for time in times):
        raise AiemError(
            f'{name} has "fps" and whole numbers as times, which may be frames or seconds: give '
            'each video its "duration" or "num_frames"'
        )
    return 2 * sum(beyond) > len(beyond)


def read_database(database: Mapping[str, Any], context: Context) -> Contents:
    """YouCook2 has a "sentence" for each step. COIN and THUMOS14 have a "label"."""
    name, subsets = context.name, {}
    for id, video in database.items():
        written = expect(video, dict, f"{name}, video {id}").get("subset", context.split)
        subsets[id] = _SUBSETS.get(folded(str(written)), folded(str(written)))
    steps = {id: first_of(video.get(_steps_key(video))) for id, video in database.items()}
    step = next(filter(None, steps.values()), None)
    labelled = {subsets[id] for id in database if steps[id]}
    layout, subset = "YouCook2", _SUBSETS[context.split]
    if has(step, "label") and not has(step, "sentence"):
        layout = "COIN"
        if "training" not in subsets.values() and {"validation", "testing"} <= labelled:
            # Its training videos are trimmed, so papers train on those of validation.
            layout, subset = "THUMOS14", "validation" if context.split == "train" else "testing"
        elif context.split == "val" and subset not in subsets.values():
            subset = "testing"
    entries = []
    for id in (id for id in database if subsets[id] == subset):
        video, place = database[id], f"{name}, video {id}"
        own = typed_field(video, _steps_key(video), list, place)
        events = listed_events(own, "segment", ("sentence", "label"), place)
        if layout == "THUMOS14":  # its evaluator leaves these stretches out
            events = [event for event in events if event.sentence != "Ambiguous"]
        group = group_of(video, context.chosen, place)
        entries.append(Entry(id, events, duration_of(video, place), group))
    if not entries:
        raise AiemError(f'{name} has no videos whose "subset" is "{subset}"')
    if strays := [id for id in database if subsets[id] not in _SUBSETS.values()]:
        known = ", ".join(dict.fromkeys(_SUBSETS.values()))
        shown = some_of(f"{id} ({database[id]['subset']!r})" for id in strays)
        log.warning('%s: left out, as the "subset" is none of %s: %s', name, known, shown)
    return contents(f"{layout}'s {subset} subset", name, entries)


def _steps_key(video: Mapping[str, Any]) -> str:
    return "annotation" if "annotation" in video else "annotations"  # COIN's, or YouCook2's


def read_results(results: Mapping[str, Any], name: str) -> Contents:
    """The challenge's submissions call the text "sentence", and TimeChat's call it "caption"."""
    entries = (
        Entry(id, listed_events(own, "timestamp", ("sentence", "caption"), f"{name}, video {id}"))
        for id, own in results.items()
    )
    return contents(PREDICTIONS, name, entries)
