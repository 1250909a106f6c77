"""Checks annotated times against the videos' durations, for training and references alike."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence

from aiem_jax.errors import AiemError, some_of
from aiem_jax.events import Event

SHORTEST_SECONDS = 0.1
_ROUNDING_SECONDS = 0.1  # published annotations often end this far past their videos
_FAR = 3  # times a video's duration. Frames, milliseconds and minutes are all ten or more

Timed = tuple[str, Sequence[Event], float]  # a video's id, its events and its duration

log = logging.getLogger(__name__)


def require_seconds(name: str, videos: Iterable[Timed]) -> None:
    """Raises if most events lie far outside their videos, as they do in any other unit."""
    events = [(id, event, duration) for id, own, duration in videos for event in own]
    outside = [
        (id, event, duration)
        for id, event, duration in events
        if event.start >= duration or _FAR * duration < event.end < float("inf")
    ]
    if 2 * len(outside) > len(events):
        id, event, duration = outside[0]
        raise AiemError(
            f"{len(outside):,} of {len(events):,} events of {name} run far past their video's end: "
            f"{id} lasts {duration:g} s, and has one from {event.start:g} to {event.end:g}. Times "
            "must be in seconds, not frames or milliseconds; a spreadsheet may also have turned "
            "1:30 into 1:30:00"
        )


def check_times(name: str, videos: Sequence[Timed], for_training: bool) -> None:
    """Refuses times in another unit, and counts the events that do not fit their videos.

    Training cuts or drops those (`text.targets.usable`). References are scored as written, as the
    official evaluators score them.
    """
    require_seconds(name, videos)
    faults = defaultdict(list)
    for id, events, duration in videos:
        for event in events:
            if found := _fault(event, duration):
                faults[found].append(id)
    total = sum(len(events) for _, events, _ in videos)
    lost = sum(len(ids) for (_, fate), ids in faults.items() if fate == "left out")
    if for_training and (2 * lost > total or not total):
        raise AiemError(
            f"{lost:,} of the {total:,} events of {name} are reversed, without text or outside "
            "their video. Times must be in seconds, and an end is not a duration"
        )
    for (fault, fate), ids in faults.items():
        log.warning(
            "%s: %s of %s events %s, and are %s (%s).",
            *(name, f"{len(ids):,}", f"{total:,}", fault),
            fate if for_training else "scored as written",
            some_of(dict.fromkeys(ids), 3),
        )


def _fault(event: Event, duration: float) -> tuple[str, str] | None:
    """What is wrong with an event, and what training does with it."""
    if event.end < event.start:
        return "end before they start", "left out"
    if event.start >= duration or event.end < 0:
        return "lie outside their video", "left out"
    if not event.sentence.strip():
        return "have no text", "left out"
    if event.start < 0 or duration + _ROUNDING_SECONDS < event.end < float("inf"):
        return "reach past their video", "cut to it"
    if event.end - event.start < SHORTEST_SECONDS - 1e-9:
        return f"last under {SHORTEST_SECONDS} s", "kept"
    return None
