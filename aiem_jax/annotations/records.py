"""What every reader gives: videos with their events, within limits that bound the memory."""

import logging
import math
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from aiem_jax.annotations.ids import as_path, without_extension
from aiem_jax.annotations.tables import from_text_cell
from aiem_jax.errors import AiemError
from aiem_jax.events import Event

Split = Literal["train", "val"]

MOST_EVENTS = 3_000_000  # events in an annotation file
MOST_VIDEOS = 1_000_000  # videos in an annotation file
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


class Entry(NamedTuple):
    """Some of what a file says about a video."""

    id: str
    events: Iterable[Event]
    duration: float | None = None
    group: str | None = None


class Contents(NamedTuple):
    layout: str  # as the user is told
    sets: list[Annotations]  # one for each annotator


def contents(layout: str, name: str, entries: Iterable[Entry]) -> Contents:
    """One annotator's videos. Entries with the same id are joined."""
    events: dict[str, list[Event]] = {}
    durations: dict[str, float] = {}
    groups: dict[str, str] = {}
    count = 0
    for id, found, duration, group in entries:
        if (own := events.get(id)) is None:
            if not id.strip() or len(id) > MOST_ID_CHARACTERS:
                raise AiemError(f"{name}: a video's name is empty, or over 4,096 characters long")
            own = events[id] = []
        count -= len(own)
        own += map(_tidied, found)
        count += len(own)
        if duration:
            durations[id] = duration
        if group and folded(groups.setdefault(id, group)) != folded(group):
            raise AiemError(
                f"{name}: the video {id} is in the groups {groups[id][:40]!r} and {group[:40]!r}; "
                "give it one, or add --columns group=none"
            )
        if count > MOST_EVENTS or len(events) > MOST_VIDEOS:
            raise AiemError(
                f"{name} is over the limit of {MOST_EVENTS:,} events and {MOST_VIDEOS:,} videos"
            )
    videos = {
        id: AnnotatedVideo(id, durations.get(id), tuple(events.pop(id)), groups.get(id))
        for id in [*events]
    }
    return Contents(layout, [videos])


def _tidied(event: Event) -> Event:
    """Sentences that look the same are the same: macOS parts accents, and pages glue words."""
    if event.sentence.isascii():
        return event
    sentence = unicodedata.normalize("NFC", event.sentence).replace("\xa0", " ")
    return replace(event, sentence=sentence)


def by_file_name(layout: str, name: str, entries: Iterable[Entry]) -> Contents:
    """Ids keep their folders, and lose their extension unless it tells two videos apart."""
    ids: dict[str, str] = {}  # as written -> tidied
    extensions: dict[str, str] = {}  # the first that each stem came with
    shared: set[str] = set()  # stems that came with another too

    def tidied() -> Iterator[Entry]:
        for written, events, duration, group in entries:
            if (id := ids.get(written)) is None:
                path = unicodedata.normalize("NFC", from_text_cell(written)).replace("\\", "/")
                id = stem = without_extension(path := path.removeprefix("./"))
                if extension := path[len(stem) :].lower():
                    first = extensions.setdefault(stem, extension)
                    id = stem if extension == first else stem + extension
                    if id != stem:
                        shared.add(stem)
                ids[written] = id
            yield Entry(id, events, duration, group)

    (videos,) = contents(layout, name, tidied()).sets
    for stem in sorted(shared):
        videos[stem + extensions[stem]] = replace(videos.pop(stem), id=stem + extensions[stem])
    return Contents(layout, [videos])


def by_annotator(entries: Iterable[Entry]) -> list[list[Entry]]:
    """A video's first entry goes to the first list, its second to the second, and so on."""
    lists: list[list[Entry]] = []
    counts: Counter[str] = Counter()
    for entry in entries:
        if counts[entry.id] == len(lists):
            lists.append([])
        lists[counts[entry.id]].append(entry)
        counts[entry.id] += 1
    return lists


def without_folders(entries: Iterable[Entry]) -> list[Entry]:
    """For tools that record where a video was. Folders stay only if they tell two videos apart."""
    listed = list(entries)
    names = {entry.id: as_path(entry.id).rpartition("/")[2] for entry in listed}
    counts = Counter(names.values())
    return [e._replace(id=names[e.id]) if counts[names[e.id]] == 1 else e for e in listed]


def divided(events: Iterable[Event], per_second: float) -> list[Event]:
    """Events in seconds, from events in frames or milliseconds."""
    return [Event(e.start / per_second, e.end / per_second, e.sentence) for e in events]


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
