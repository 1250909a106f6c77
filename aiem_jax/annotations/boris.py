"""BORIS's "tabular events": a row where each behaviour starts, and another where it stops."""

from collections.abc import Iterator

from aiem_jax.annotations.clock import decimal_mark_of, parse_seconds
from aiem_jax.annotations.records import Contents, Entry
from aiem_jax.annotations.spreadsheet import by_file_name
from aiem_jax.annotations.tables import Table
from aiem_jax.errors import AiemError
from aiem_jax.events import Event

COLUMNS = {
    "media file": ("media file name", "media file path", "video"),
    "time": (),
    "subject": (),
    "status": ("behavior type",),
    "behavior": (),
}


def read_boris(table: Table) -> Contents:
    return by_file_name("BORIS's starts and stops of each Behavior", table.name, _entries(table))


def _entries(table: Table) -> Iterator[Entry]:
    places = [table.places([column, *others])[0] for column, others in COLUMNS.items()]
    mark = decimal_mark_of(table.sample(places[1]))
    started: dict[tuple[str, str, str], tuple[int, float]] = {}
    for line, (video, time, subject, status, behavior) in table.rows(places, places[-1]):
        place, key = f"{table.name}, line {line}", (video, subject, behavior)
        try:
            seconds = parse_seconds(time, mark)
        except ValueError as error:
            raise AiemError(f"{place}: the time {time[:40]!r} {error}") from None
        if status.upper() == "START" and key not in started:
            started[key] = line, seconds
        elif status.upper() == "STOP" and key in started:
            yield video, None, [Event(started.pop(key)[1], seconds, behavior)]
        elif status.upper() == "POINT":
            yield video, None, [Event(seconds, seconds, behavior)]
        else:
            expected = "STOP" if key in started else "START or POINT"
            raise AiemError(f"{place}: {behavior[:40]!r} has {status[:40]!r}, and not {expected}")
    for (_, _, behavior), (line, _) in started.items():
        raise AiemError(f"{table.name}, line {line}: {behavior[:40]!r} starts and never stops")
