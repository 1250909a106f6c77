"""JSON and its fields, with errors that name the place."""

import dataclasses
import json
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

from aiem_jax.annotations.columns import NO_COLUMN
from aiem_jax.annotations.records import MOST_EVENTS
from aiem_jax.annotations.tables import lines_of
from aiem_jax.errors import AiemError
from aiem_jax.events import Event

T = TypeVar("T")
Records = Iterator[tuple[str, Any]]  # each with its place in the file

_KINDS: dict[type, str] = {dict: "an object", list: "a list", str: "text"}


def parse_json(text: str, name: str, first_line: int = 1) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(unique := dict(pairs)) < len(pairs):  # json would silently keep the last
            key = Counter(key for key, _ in pairs).most_common(1)[0][0]
            raise AiemError(f"{name}: the key {key!r} appears twice in one object")
        return unique

    if not text or text.isspace():
        raise AiemError(f"{name} is empty")
    if text.count("[") + text.count("{") > 2 * MOST_EVENTS:  # each would take 20 times its bytes
        raise AiemError(f"{name} is over the limit of {2 * MOST_EVENTS:,} lists and objects")
    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        place = f"{name}, line {first_line + error.lineno - 1}, column {error.colno}"
        raise AiemError(f"{place}: malformed JSON ({error.msg})") from None
    except RecursionError:
        raise AiemError(f"{name}: the JSON is nested too deeply") from None
    except ValueError:
        raise AiemError(f"{name}: a number has thousands of digits") from None


def _shown(value: Any) -> str:
    return _KINDS[type(value)] if isinstance(value, dict) else json.dumps(value)[:40]


def expect(value: Any, kind: type[T], place: str) -> T:
    if not isinstance(value, kind):
        raise AiemError(f"{place} should be {_KINDS[kind]}, not {_shown(value)}")
    return value


def field(record: Any, key: str, place: str) -> Any:
    if key not in expect(record, dict, place):
        raise AiemError(f'{place} has no "{key}"')
    return record[key]


def typed_field(record: Any, key: str, kind: type[T], place: str) -> T:
    return expect(field(record, key, place), kind, f'{place}: "{key}"')


def number(value: Any, place: str) -> float:
    """A finite number. Some tools write numbers in quotes."""
    try:
        result = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if not math.isfinite(result):
        raise AiemError(f"{place} should be a finite number, not {_shown(value)}")
    return result


def span(value: Any, place: str) -> tuple[float, float]:
    if not isinstance(value, list) or len(value) != 2:
        raise AiemError(f"{place}: the times should be [start, end], not {_shown(value)}")
    return number(value[0], f"{place}: the start"), number(value[1], f"{place}: the end")


def duration_of(video: Mapping[str, Any], place: str) -> float | None:
    if video.get("duration") is None:
        return None
    duration = number(video["duration"], f"{place}: the duration")
    return duration if duration > 0 else None  # converters write 0 or -1 for "unknown"


def event_of(times: Any, sentence: Any, place: str) -> Event:
    return Event(*span(times, place), expect(sentence, str, f"{place}: the sentence").strip())


def with_given_at(event: Event, record: Mapping[str, Any], place: str) -> Event:
    """Predictions may say when each event was given out."""
    if (given_at := record.get("given_at")) is None:
        return event
    return dataclasses.replace(event, given_at=number(given_at, f'{place}: "given_at"'))


def events_of(times: list[Any], sentences: list[Any], place: str) -> list[Event]:
    """From a list of spans, and a list of their sentences."""
    if len(times) != len(sentences):
        raise AiemError(f"{place} has {len(times)} timestamps and {len(sentences)} sentences")
    pairs = enumerate(zip(times, sentences, strict=True), 1)
    return [event_of(*pair, f"{place}, event {count}") for count, pair in pairs]


def listed_events(
    records: Any, times: str | tuple[str, str], texts: Sequence[str], place: str
) -> list[Event]:
    """From objects with a sentence under the first of `texts` that they have.

    `times` is the key of a span, or the keys of a start and an end.
    """
    events = []
    for count, record in enumerate(expect(records, list, place), 1):
        at = f"{place}, event {count}"
        text = next((key for key in texts if key in expect(record, dict, at)), texts[0])
        if isinstance(times, str):
            own = field(record, times, at)
        else:
            own = [field(record, key, at) for key in times]
        events.append(with_given_at(event_of(own, field(record, text, at), at), record, at))
    return events


def has(record: Any, *keys: str) -> bool:
    """Whether it is an object with all of the keys."""
    return isinstance(record, dict) and all(key in record for key in keys)


def first_of(records: Any) -> Any:
    return records[0] if isinstance(records, list) and records else None


def group_of(record: Mapping[str, Any], chosen: Mapping[str, str], place: str) -> str | None:
    key = chosen["group"] if chosen.get("group") in record else "group"
    if chosen.get("group") == NO_COLUMN or record.get(key) in (None, ""):
        return None
    return id_of(record, key, place)


def id_of(record: Any, key: str, place: str) -> str:
    value = field(record, key, place)
    text = str(value) if type(value) is int else typed_field(record, key, str, place)
    if not text.strip():
        raise AiemError(f'{place}: the "{key}" is empty')
    return unicodedata.normalize("NFC", text.strip())


def is_json_lines(text: str) -> bool:
    """Whether a whole object on the first line is followed by another."""
    return bool(re.match(r"\s*\{[^\r\n]*\}[ \t]*[\r\n]\s*\{", text))


def json_lines(text: str, name: str) -> Records:
    for count, line in enumerate(lines_of(text), 1):
        if not line.isspace():
            yield f"{name}, line {count}", parse_json(line.rstrip(), name, count)


def listed_records(records: list[Any], name: str) -> Records:
    return ((f"{name}, record {count}", record) for count, record in enumerate(records, 1))
