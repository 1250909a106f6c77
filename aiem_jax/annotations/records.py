"""What every reader gives: videos with their events, within limits that bound the memory."""

import logging
import math
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from aiem_jax.errors import AiemError
from aiem_jax.events import Event

Split = Literal["train", "val"]

MOST_EVENTS = 3_000_000
MOST_VIDEOS = 1_000_000
MOST_ID_CHARACTERS = 4096

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class AnnotatedVideo:
    id: str
    duration: float | None
    events: tuple[Event, ...]  # in file order; one that lasts until the video ends has math.inf
    group: str | None = None  # videos that share it never stand on both sides of a split

    def events_within(self, duration: float) -> tuple[Event, ...]:
        """The events, with an open end closed at the video's. Other times are left as written."""
        return tuple(
            replace(event, end=max(duration, event.start)) if event.end == math.inf else event
            for event in self.events
        )


Annotations = dict[str, AnnotatedVideo]
Entry = tuple[str, float | None, Iterable[Event]]  # an id, a duration and some of its events


class Contents(NamedTuple):
    layout: str  # as the user is told
    sets: list[Annotations]  # one for each annotator


def contents(layout: str, name: str, entries: Iterable[Entry]) -> Contents:
    """One annotator's videos. Entries with the same id are joined."""
    events: dict[str, list[Event]] = {}
    durations: dict[str, float] = {}
    count = 0
    for id, duration, found in entries:
        if (own := events.get(id)) is None:
            if not id.strip() or len(id) > MOST_ID_CHARACTERS:
                raise AiemError(f"{name}: a video's name is empty, or over 4,096 characters long")
            own = events[id] = []
        count -= len(own)
        own += found
        count += len(own)
        if duration:
            durations[id] = duration
        if count > MOST_EVENTS or len(events) > MOST_VIDEOS:
            raise AiemError(
                f"{name} is over the limit of {MOST_EVENTS:,} events and {MOST_VIDEOS:,} videos"
            )
    videos = {id: AnnotatedVideo(id, durations.get(id), tuple(events.pop(id))) for id in [*events]}
    return Contents(layout, [videos])


def until_the_next(marks: Iterable[tuple[float, str]]) -> tuple[Event, ...]:
    """Events from starts and sentences. Each ends where the next in time starts."""
    listed = list(marks)
    starts = sorted({start for start, _ in listed})
    ends = dict(zip(starts, [*starts[1:], math.inf], strict=False))
    return tuple(Event(start, ends[start], sentence) for start, sentence in listed)


def folded(word: str) -> str:
    """Without the differences that typing brings: case, width, spaces and a final full stop."""
    return unicodedata.normalize("NFKC", word).casefold().strip().rstrip(".")


def warn_of_near_twins(ids: Iterable[str], name: str) -> None:
    seen: dict[str, str] = {}
    for id in ids:
        twin = seen.setdefault(folded(id), id)
        if twin != id:
            log.warning("%s: %r and %r are read as two different videos", name, twin, id)
