"""Annotation files: ActivityNet Captions, YouCook2, ViTT and spreadsheets."""

import logging
import math
import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from etils import epath

from aiem_jax.annotations.ids import match_ids as match_ids
from aiem_jax.annotations.json_fields import expect, field, number, parse_json, span, typed_field
from aiem_jax.annotations.spreadsheet import folded, parse_spreadsheet, warn_of_near_twins
from aiem_jax.annotations.tables import read_text
from aiem_jax.errors import AiemError, some_of
from aiem_jax.events import Event
from aiem_jax.platform.files import PathLike

Split = Literal["train", "val"]

VITT_ANNOTATIONS = "ViTT-annotations.json"
_VITT_IDS = {"train": "train_id.txt", "val": "dev_id.txt"}
_YOUCOOK2_SUBSETS = {"train": "training", "val": "validation", "test": "testing"}
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AnnotatedVideo:
    id: str
    duration: float | None
    events: tuple[Event, ...]  # in file order; ViTT's last one ends at math.inf

    def events_within(self, duration: float) -> tuple[Event, ...]:
        """The events, with an open end closed at the video's. Other times are left as written."""
        return tuple(
            replace(event, end=max(duration, event.start)) if event.end == math.inf else event
            for event in self.events
        )


Annotations = dict[str, AnnotatedVideo]


def read_annotations(
    path: PathLike, split: Split, columns: Mapping[str, str] | None = None
) -> list[Annotations]:
    """The videos by id, once per set of annotators. Only ViTT has more than one set.

    `split` chooses within files that hold several: YouCook2's, and ViTT's when its id lists lie
    beside it. A ViTT id list such as test_id.txt may be given itself, and then decides alone.
    """
    file = epath.Path(path)
    text = read_text(file)
    if file.name.endswith("_id.txt"):
        sets = _read_vitt_list(file)
    elif is_vitt(text):
        ids = file.parent / _VITT_IDS[split]
        sets = _vitt(text, str(file), ids if ids.exists() else None)
    elif is_json(text, file):
        sets = [from_json(parse_json(text, str(file)), str(file), split)]
    else:
        videos = parse_spreadsheet(text, str(file)).items()
        sets = [{id: AnnotatedVideo(id, length, tuple(events)) for id, (length, events) in videos}]
    if not any(sets):
        raise AiemError(f"{file} annotates no videos")
    return sets


def is_json(text: str, file: epath.Path) -> bool:
    return file.suffix.lower() in (".json", ".jsonl") or bool(re.match(r'\s*\{\s*["}]', text))


def from_json(content: Any, name: str, split: Split) -> Annotations:
    """The videos of a parsed ActivityNet Captions or YouCook2 file."""
    if isinstance(expect(content, dict, name).get("database"), dict):
        return _youcook2(content["database"], name, _YOUCOOK2_SUBSETS[split])
    if isinstance(content.get("results"), dict) and "timestamps" not in content["results"]:
        raise AiemError(f"{name} holds predictions, where annotations are expected")
    return {id: _activitynet(id, video, f"{name}, video {id}") for id, video in content.items()}


def _duration(video: Mapping[str, Any], place: str) -> float | None:
    if video.get("duration") is None:
        return None
    duration = number(video["duration"], f"{place}: the duration")
    return duration if duration > 0 else None  # converters write 0 or -1 for "unknown"


def _event(times: Any, sentence: Any, place: str) -> Event:
    return Event(*span(times, place), expect(sentence, str, f"{place}: the sentence").strip())


def _activitynet(id: str, video: Any, place: str) -> AnnotatedVideo:
    times = typed_field(video, "timestamps", list, place)
    sentences = typed_field(video, "sentences", list, place)
    if len(times) != len(sentences):
        raise AiemError(f"{place} has {len(times)} timestamps and {len(sentences)} sentences")
    events = (
        _event(*event, f"{place}, event {count}")
        for count, event in enumerate(zip(times, sentences, strict=True), 1)
    )
    return AnnotatedVideo(id, _duration(video, place), tuple(events))


def _youcook2(database: Mapping[str, Any], name: str, subset: str) -> Annotations:
    videos, strays = {}, []
    for id, video in database.items():
        place = f"{name}, video {id}"
        written = expect(video, dict, place).get("subset", subset)
        if (own := folded(str(written))) != subset:
            if own not in _YOUCOOK2_SUBSETS.values():
                strays.append(f"{id} ({written!r})")
            continue
        events = []
        for count, step in enumerate(typed_field(video, "annotations", list, place), 1):
            at = f"{place}, event {count}"
            events.append(_event(field(step, "segment", at), field(step, "sentence", at), at))
        videos[id] = AnnotatedVideo(id, _duration(video, place), tuple(events))
    if not videos:
        raise AiemError(f'{name} has no videos whose "subset" is "{subset}"')
    if strays:
        known = ", ".join(_YOUCOOK2_SUBSETS.values())
        log.warning('%s: left out, as the "subset" is none of %s: %s', name, known, some_of(strays))
    return videos


def is_vitt(text: str) -> bool:
    """Whether the first key is one that only ViTT's lines have at the top."""
    return bool(re.match(r'\s*(\[\s*)?\{\s*("id"\s*:\s*[^\s{[]|"annotations"\s*:\s*\[)', text))


def _read_vitt_list(ids: epath.Path) -> list[Annotations]:
    file = ids.parent / VITT_ANNOTATIONS
    if not file.exists():
        raise AiemError(f"{ids} is a ViTT id list, and needs {VITT_ANNOTATIONS} beside it")
    return _vitt(read_text(file), str(file), ids)


def _vitt_records(text: str, name: str) -> Iterator[tuple[str, Any]]:
    """Each with its place. They come one a line, or as one list from a tool that wants JSON."""
    if re.match(r"\s*\[", text):
        for count, record in enumerate(parse_json(text, name), 1):
            yield f"{name}, record {count}", record
        return
    for count, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        if line.strip():
            yield f"{name}, line {count}", parse_json(line, name, count)


def _vitt(text: str, name: str, ids: epath.Path | None) -> list[Annotations]:
    wanted = set(unicodedata.normalize("NFC", read_text(ids)).split()) if ids else None
    versions: dict[str, list[AnnotatedVideo]] = {}
    for place, record in _vitt_records(text, name):
        id = unicodedata.normalize("NFC", typed_field(record, "id", str, place).strip())
        if not id:
            raise AiemError(f'{place}: the "id" is empty')
        if wanted is None or id in wanted:
            events = _vitt_events(typed_field(record, "annotations", list, place), place)
            versions.setdefault(id, []).append(AnnotatedVideo(id, None, events))
    if ids and not versions:
        raise AiemError(f"{ids} lists none of the videos in {name}")
    warn_of_near_twins(versions, name)
    annotators = max(map(len, versions.values()), default=0)
    sets: list[Annotations] = [{} for _ in range(annotators)]
    for id, videos in versions.items():
        for annotator, video in zip(sets, videos, strict=False):
            annotator[id] = video
    return sets


def _vitt_events(marks: list[Any], place: str) -> tuple[Event, ...]:
    """Each event ends where the next in time starts."""
    starts = [number(field(m, "timestamp", place), f"{place}: a timestamp") / 1000 for m in marks]
    times = sorted(set(starts))
    ends = dict(zip(times, [*times[1:], math.inf], strict=False))
    return tuple(
        Event(start, ends[start], typed_field(mark, "tag", str, place).strip())
        for start, mark in zip(starts, marks, strict=True)
    )
