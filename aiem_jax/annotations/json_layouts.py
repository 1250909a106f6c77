"""Tells which layout JSON has. Most have a record for each video or event, and are in `LAYOUTS`.

- In QVHighlights, each of a query's `relevant_windows` is an event.
- In DiDeMo, the span that most annotators chose is the event.
- In Goal-Step, the top-level `step_description` is the sentence.
- TimeChat's predictions are `{"ID": [{"timestamp": [1, 4], "caption": "..."}]}`. Its references
  have `image_id`, `segments` and a `caption`, which is split at time tokens or full stops.
- From yt-dlp, the chapters in an `.info.json` file are the events.
- From LosslessCut, the `.llc` project is read. Its CSV or TSV export in seconds is a table.
"""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from etils import epath

from aiem_jax.annotations import activitynet, label_studio, via, vitt
from aiem_jax.annotations.context import Context
from aiem_jax.annotations.json_fields import (
    Records,
    duration_of,
    event_of,
    events_of,
    expect,
    field,
    first_of,
    group_of,
    has,
    id_of,
    is_json_lines,
    json_lines,
    listed_events,
    listed_records,
    parse_json,
    span,
    typed_field,
    with_given_at,
)
from aiem_jax.annotations.records import Contents, Entry, by_file_name, contents, divided
from aiem_jax.annotations.tables import UnknownLayoutError
from aiem_jax.errors import AiemError, some_of
from aiem_jax.events import Event

MOST_JSON5_CHARACTERS = 1 << 20  # characters in a LosslessCut project, whose parser is slow

# A record's events, from the record and its place in the file. None leaves its video out.
EventsOf = Callable[[Mapping[str, Any], str], list[Event] | None]

_TIME_TOKENS = re.compile(r"(?:<time_token_\d+>\s*)+")
_DIDEMO_SECONDS = 5
_FLAT = "JSON records"


class Layout(NamedTuple):
    name: str
    keys: tuple[str, ...]  # the first record has them all
    video: str | None  # the key of the video; None if the file is one record, named after it
    events: EventsOf
    join: Callable[..., Contents] = contents  # or by_file_name, where ids lose their extensions


def listed(key: str, times: str | tuple[str, str], text: str) -> EventsOf:
    """For a record with a list of events under `key`. Those without words are left out."""

    def events(record: Mapping[str, Any], place: str) -> list[Event]:
        found = listed_events(field(record, key, place), times, [text], place)
        return [event for event in found if event.sentence]

    return events


def _qvhighlights(record: Mapping[str, Any], place: str) -> list[Event]:
    windows = typed_field(record, "relevant_windows", list, place)
    return events_of(windows, [field(record, "query", place)] * len(windows), place)


def _timechat(record: Mapping[str, Any], place: str) -> list[Event]:
    """A video's sentences are run together, and parted by time tokens or else by full stops."""
    caption = typed_field(record, "caption", str, place)
    if "segments" not in record:
        return [event_of(field(record, "timestamp", place), caption, place)]
    segments, text = typed_field(record, "segments", list, place), record.get("pure_cap", caption)
    if _TIME_TOKENS.search(caption):
        return events_of(segments, _TIME_TOKENS.split(caption)[1:], place)
    parts = [text] if len(segments) == 1 else re.split(r"\.(?:\s+|$)", str(text))
    return events_of(segments, [part for part in parts if str(part).strip()], place)


def _didemo(record: Mapping[str, Any], place: str) -> list[Event]:
    """Each annotator chose a first and a last piece of 5 s. The commonest choice counts."""
    votes = Counter(span(own, place) for own in typed_field(record, "times", list, place))
    spans = [[a * _DIDEMO_SECONDS, (b + 1) * _DIDEMO_SECONDS] for (a, b), _ in votes.most_common(1)]
    return events_of(spans, [field(record, "description", place)], place)


def _chapters(record: Mapping[str, Any], place: str) -> list[Event] | None:
    """yt-dlp makes up a title for a stretch that has none."""
    if not record.get("chapters"):
        return None
    chapters = listed_events(record["chapters"], ("start_time", "end_time"), ["title"], place)
    return [event for event in chapters if not event.sentence.startswith("<Untitled Chapter")]


def _whisper_cpp(record: Mapping[str, Any], place: str) -> list[Event]:
    segments = typed_field(record, "transcription", list, place)
    flat = [typed_field(own, "offsets", dict, place) | own for own in segments]
    return divided(listed_events(flat, ("from", "to"), ["text"], place), 1000)


_START_END = ("start", "end")
LAYOUTS = (
    Layout("QVHighlights", ("relevant_windows",), "vid", _qvhighlights),
    Layout("TimeChat", ("image_id", "segments"), "image_id", _timechat),
    Layout("TimeChat", ("image_id", "timestamp"), "image_id", _timechat),
    Layout("DiDeMo", ("video", "times", "description"), "video", _didemo, by_file_name),
    Layout(
        "Goal-Step",
        ("video_uid", "segments"),
        "video_uid",
        listed("segments", ("start_time", "end_time"), "step_description"),
    ),
    Layout("yt-dlp's chapters", ("id", "chapters"), "id", _chapters),
    Layout("yt-dlp's chapters", ("id", "extractor"), "id", _chapters),
    Layout(
        "LosslessCut's project",
        ("mediaFileName", "cutSegments"),
        "mediaFileName",
        listed("cutSegments", _START_END, "name"),
        by_file_name,
    ),
    Layout("Whisper's JSON", ("segments",), None, listed("segments", _START_END, "text")),
    Layout("Whisper's JSON", ("text", "chunks"), None, listed("chunks", "timestamp", "text")),
    Layout("Whisper's JSON", ("transcription",), None, _whisper_cpp),
)


def read_json(text: str, context: Context, vitt_ids: epath.Path | None) -> Contents:
    name = context.name
    if is_json_lines(text):
        return _read_records(json_lines(text, name), context, vitt_ids)
    content = parse_json(text, name)
    if isinstance(content, list):
        return _read_records(listed_records(content, name), context, vitt_ids)
    expect(content, dict, name)
    if isinstance(content.get("database"), dict):
        return activitynet.read_database(content["database"], context)
    if isinstance(content.get("results"), dict) and "timestamps" not in content["results"]:
        return activitynet.read_results(content["results"], name)
    if has(content, "attribute", "file", "metadata", "view"):
        return via.read_project(content, context)
    for key, sign in ("annotations", "image_id"), ("videos", "video_uid"):
        if "id" not in content and has(first_of(content.get(key)), sign):
            return _read_records(listed_records(content[key], name), context, vitt_ids)
    values = content.values()
    if not content or any(has(video, "timestamps") or has(video, "sentences") for video in values):
        return activitynet.read_activitynet(content, context)
    if all(isinstance(v, list) and (not v or has(v[0], "timestamp")) for v in values):
        return activitynet.read_results(content, name)
    return _read_records(iter([(name, content)]), context, vitt_ids)


def read_json5(text: str, context: Context) -> Contents:
    """LosslessCut saves its projects so."""
    import json5

    if len(text) > MOST_JSON5_CHARACTERS:
        raise AiemError(f"{context.name} is larger than the limit of 1 MB")
    try:
        content = json5.loads(text)
    except (ValueError, RecursionError) as error:
        raise AiemError(f"{context.name}: malformed JSON5 ({error})") from None
    return _read_records(iter([(context.name, content)]), context, None)


def _read_records(records: Records, context: Context, vitt_ids: epath.Path | None) -> Contents:
    if not (top := list(itertools.islice(records, 2))):
        return Contents("an empty list", [])
    first, records = top[0][1] if isinstance(top[0][1], dict) else {}, itertools.chain(top, records)
    for layout in _flat_layout(first, context), *LAYOUTS:
        if has(first, *layout.keys) and (layout.video or len(top) == 1):
            return layout.join(layout.name, context.name, _entries(records, layout, context))
    if label_studio.is_task(first):
        return label_studio.read_tasks(records, context)
    marks = first.get("annotations")
    if has(first, "id") and (marks == [] or has(first_of(marks), "timestamp")):
        return vitt.read_vitt(records, context.name, vitt_ids)
    keys = f", with the keys {some_of(repr(key[:40]) for key in first)}" if first else ""
    raise UnknownLayoutError(f"{context.name} is JSON in a layout that is not supported{keys}")


def _flat_layout(first: Mapping[str, Any], context: Context) -> Layout:
    """A record for each event, as `aiem caption` writes them, with keys that --columns can name."""
    names, chosen = ("video", "start", "end", "sentence"), context.chosen
    keys = tuple(chosen[name] if chosen.get(name) in first else name for name in names)

    def events(record: Mapping[str, Any], place: str) -> list[Event]:
        start, end, sentence = (field(record, key, place) for key in keys[1:])
        if start is None and end is None and not sentence:
            return []
        return [with_given_at(event_of([start, end], sentence, place), record, place)]

    return Layout(f"{_FLAT} ({', '.join(keys)})", keys, keys[0], events)


def _entries(records: Records, layout: Layout, context: Context) -> Iterator[Entry]:
    for place, record in records:
        id = id_of(record, layout.video, place) if layout.video else context.own_id
        if (events := layout.events(record, place)) is not None:
            # Beside a start and an end, a duration is as often the event's as the video's.
            duration = None if layout.name.startswith(_FLAT) else duration_of(record, place)
            yield Entry(id, events, duration, group_of(record, context.chosen, place))
