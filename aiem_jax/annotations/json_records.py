"""JSON with a record for each event or video: `aiem caption`'s, QVHighlights' and TimeChat's."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from aiem_jax.annotations.columns import NAMES
from aiem_jax.annotations.json_fields import (
    Records,
    duration_of,
    event_of,
    events_of,
    field,
    id_of,
    typed_field,
)
from aiem_jax.annotations.records import Entry

_TIME_TOKENS = re.compile(r"(?:<time_token_\d+>\s*)+")


def event_keys(chosen: Mapping[str, str], record: Mapping[str, Any]) -> list[str] | None:
    """The keys of a record's video, start, end and sentence, if it has them all."""
    keys = [chosen[name] if chosen.get(name) in record else name for name in NAMES]
    return keys if all(key in record for key in keys) else None


def flat_events(records: Records, keys: list[str]) -> Iterator[Entry]:
    for place, record in records:
        start, end, sentence = (field(record, key, place) for key in keys[1:])
        yield id_of(record, keys[0], place), None, [event_of([start, end], sentence, place)]


def qvhighlights(records: Records) -> Iterator[Entry]:
    """Each window of a query is an event."""
    for place, record in records:
        windows = typed_field(record, "relevant_windows", list, place)
        events = events_of(windows, [field(record, "query", place)] * len(windows), place)
        yield id_of(record, "vid", place), duration_of(record, place), events


def timechat(records: Records) -> Iterator[Entry]:
    """A record has one "timestamp", or a video's "segments" with their sentences run together."""
    for place, record in records:
        id, caption = id_of(record, "image_id", place), typed_field(record, "caption", str, place)
        if "segments" in record:
            segments = typed_field(record, "segments", list, place)
            events = events_of(segments, _sentences(record, caption, len(segments)), place)
        else:
            events = [event_of(field(record, "timestamp", place), caption, place)]
        yield id, duration_of(record, place), events


def _sentences(record: Mapping[str, Any], caption: str, count: int) -> list[str]:
    """Time tokens part them where there are any, and otherwise full stops."""
    if _TIME_TOKENS.search(caption):
        return _TIME_TOKENS.split(caption)[1:]
    text = str(record.get("pure_cap", caption))
    return [text] if count == 1 else [s for s in re.split(r"\.(?:\s+|$)", text) if s.strip()]
