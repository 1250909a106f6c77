"""Predictions in the ActivityNet submission layout, or in any annotation format."""

from typing import Any

from etils import epath

from aiem_jax.annotations.json_fields import expect, field, parse_json, span, typed_field
from aiem_jax.annotations.tables import read_text
from aiem_jax.data import annotations
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.platform.files import PathLike


def read_predictions(path: PathLike) -> dict[str, tuple[Event, ...]]:
    """Each video's events, in file order. Only "results" is needed of the submission's keys."""
    name, text = str(path), read_text(path)
    if annotations.is_vitt(text):
        raise AiemError(f"{name} holds ViTT annotations, which lack end times, not predictions")
    if not annotations.is_json(text, epath.Path(path)):
        videos = annotations.read_annotations(path, "val")[0]
        return {id: video.events for id, video in videos.items()}
    content = expect(parse_json(text, name), dict, name)
    if "results" in content:
        content = typed_field(content, "results", dict, name)
    elif not any(isinstance(events, list) for events in content.values()):
        return {id: v.events for id, v in annotations.from_json(content, name, "val").items()}
    return {id: _events(events, f"{name}, video {id}") for id, events in content.items()}


def _events(records: Any, video: str) -> tuple[Event, ...]:
    events = []
    for count, record in enumerate(expect(records, list, video), 1):
        place = f"{video}, event {count}"
        start, end = span(field(record, "timestamp", place), place)
        events.append(Event(start, end, typed_field(record, "sentence", str, place)))
    return tuple(events)
