"""Label Studio's JSON and JSON-MIN exports of labels on a video's timeline.

Give the JSON or JSON-MIN export of timeline labels. Each annotator becomes a set of references.
Label Studio counts frames at its project's `frameRate`, which is 24 unless you set it. So its
export always needs `--columns fps=N`.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from aiem_jax.annotations.columns import frame_rate
from aiem_jax.annotations.context import Context
from aiem_jax.annotations.ids import path_in, without_extension
from aiem_jax.annotations.json_fields import (
    Records,
    expect,
    field,
    first_of,
    group_of,
    has,
    span,
    typed_field,
)
from aiem_jax.annotations.records import (
    Contents,
    Entry,
    by_annotator,
    by_file_name,
    without_folders,
)
from aiem_jax.errors import AiemError
from aiem_jax.events import Event

LAYOUT = "Label Studio's timeline"
Regions = list[tuple[str, Any]]  # of one annotator: each control's name, and its value

# How it serves an upload, whose name it starts with 8 random digits, and a local file.
_SERVED = re.compile(r"/data/(?:upload/(?:\d+/)?(?:[0-9a-f]{8}-)?|local-files/\?d=)(.+)")


def is_task(record: Any) -> bool:
    return has(record, "data", "annotations") or has(record, "annotation_id", "annotator")


def read_tasks(tasks: Records, context: Context) -> Contents:
    """A task that nobody has done is left out. In one with no regions, nothing happens."""
    entries = []
    tiers: dict[str, list[tuple[list[Event], Event]]] = defaultdict(list)  # where each would go
    for place, task in tasks:
        data = expect(expect(task, dict, place).get("data", task), dict, f'{place}: "data"')
        for regions in _annotations(task, place):
            own: list[Event] = []
            group = group_of(data, context.chosen, place)
            entries.append(Entry(_video(data, place), own, group=group))
            for control, value in regions:
                tiers[control] += [(own, event) for event in _events(value, data, place, context)]
    if not (chosen := context.one_tier(tiers, "controls")):
        raise AiemError(f"{context.name} is from Label Studio, and has no labels on a timeline")
    for own, event in chosen:
        own.append(event)
    annotators = by_annotator(without_folders(entries))
    return Contents(LAYOUT, [by_file_name(LAYOUT, context.name, e).sets[0] for e in annotators])


def _annotations(task: Mapping[str, Any], place: str) -> Iterator[Regions]:
    if "data" not in task:  # JSON-MIN has a record for each annotation, with a key for each control
        if task.get("annotation_id"):
            controls = (key for key in task if isinstance(first_of(task[key]), dict))
            yield [(control, value) for control in controls for value in task[control]]
        return
    for annotation in typed_field(task, "annotations", list, place):
        results = typed_field(annotation, "result", list, place)
        if not annotation.get("was_cancelled"):
            yield [(str(r.get("from_name")), r["value"]) for r in results if has(r, "value")]


def _video(data: Mapping[str, Any], place: str) -> str:
    texts = {key: _path(value) for key, value in data.items() if isinstance(value, str)}
    named = [texts[key] for key in ("video", "video_url") if key in texts]
    for path in named or [path for path in texts.values() if without_extension(path) != path]:
        return path
    raise AiemError(f"{place} names no video")


def _path(address: str) -> str:
    served = _SERVED.search(address)
    return unquote(served[1].partition("?")[0]) if served else path_in(address)


def _events(value: Any, data: Mapping[str, Any], place: str, context: Context) -> Iterator[Event]:
    """TimelineLabels count frames from 1, with both ends included. Labels on sound use seconds."""
    if has(value, "ranges"):
        rate = _rate(data, place, context)
        frames = (_span(own, place) for own in typed_field(value, "ranges", list, place))
        spans = [((first - 1) / rate, last / rate) for first, last in frames]
    elif has(value, "start", "end"):
        spans = [_span(value, place)]
    else:
        return
    for key in "timelinelabels", "labels", "text", "choices":
        for label in value[key] if isinstance(value.get(key), list) else ():
            yield from (Event(start, end, str(label).strip()) for start, end in spans)


def _span(record: Any, place: str) -> tuple[float, float]:
    return span([field(record, "start", place), field(record, "end", place)], place)


def _rate(data: Mapping[str, Any], place: str, context: Context) -> float:
    """It counts at the rate in the project's settings, whatever the video's own is."""
    stated = [data[key] for key in data if key.lower() in ("fps", "framerate", "frame_rate")]
    if rate := context.fps or (stated and frame_rate(stated[0], place)):
        return rate
    cause = "counts frames at the frameRate of its project's <Video> tag (24 unless you set it)"
    raise context.no_rate(cause, videos_help=False)
