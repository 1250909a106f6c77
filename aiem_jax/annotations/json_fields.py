"""JSON and its fields, with errors that name the place."""

import json
import math
from collections import Counter
from typing import Any, TypeVar

from aiem_jax.errors import AiemError

T = TypeVar("T")

_KINDS: dict[type, str] = {dict: "an object", list: "a list", str: "text"}


def parse_json(text: str, name: str, first_line: int = 1) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(unique := dict(pairs)) < len(pairs):  # json would silently keep the last
            key = Counter(key for key, _ in pairs).most_common(1)[0][0]
            raise AiemError(f"{name}: the key {key!r} appears twice in one object")
        return unique

    if not text or text.isspace():
        raise AiemError(f"{name} is empty")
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
