"""Predictions and references, checked and lined up by video."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from aiem_jax.annotations.ids import match_ids
from aiem_jax.errors import AiemError, some_of
from aiem_jax.events import Event

Captions = Mapping[str, Sequence[Event]]  # by video id

MOST_EVENTS = 200_000  # events in one video that is scored
MOST_CHARACTERS = 10_000  # characters in a sentence that is scored
MOST_SECONDS = 1e15
_OTHER_UNIT = 10  # times larger; the least that a frame rate makes them


@dataclass(frozen=True)
class Video:
    id: str
    predictions: Sequence[Event] | None  # None: the predictions lack this video
    references: Sequence[Sequence[Event]]  # per reference set; empty where a set lacks it


@dataclass(frozen=True)
class Lineup:
    videos: list[Video]  # every video with a reference event, sorted by id
    counts: dict[str, int]
    notes: list[str]
    uneventful: list[Video]  # the other videos of the references, in which nothing happens


def line_up(predictions: Captions, references: Sequence[Captions]) -> Lineup:
    if isinstance(references, Mapping):
        raise AiemError("the references should be a list, with one mapping per set of annotators")
    _check(predictions, "the predictions")
    for number, annotations in enumerate(references, 1):
        _check(annotations, f"reference set {number}", open_ends=True)
    sets = _with_common_ids(references)
    known = sorted({id for annotations in sets for id in annotations})
    if not any(events for annotations in sets for events in annotations.values()):
        raise AiemError("the references hold no events")
    matches = match_ids(known, predictions)
    if not matches:
        raise AiemError(
            "the predictions and the references have no video id in common: the predictions have "
            f"{some_of(predictions, 3) or 'none'}; the references have {some_of(known, 3)}"
        )
    videos, uneventful, unannotated, open_ended = [], [], [], []
    for id in known:
        annotated = [annotations.get(id, ()) for annotations in sets]
        if any(id in annotations and not annotations[id] for annotations in sets):
            unannotated.append(id)
        predicted = predictions[matches[id]] if id in matches else None
        if not any(annotated):
            uneventful.append(Video(id, predicted, annotated))
        if open_starts := [e.start for events in annotated for e in events if e.end == math.inf]:
            # No overlap with an event of unknown length is known, so scoring stops at its start.
            open_ended.append(id)
            annotated = [_mostly_before(min(open_starts), events) for events in annotated]
            predicted = predicted and _mostly_before(min(open_starts), predicted)
        if any(annotated):
            videos.append(Video(id, predicted, annotated))
    if not videos:
        raise AiemError("no reference event has an end: give --videos, so that they end with those")

    missing = [video.id for video in videos if video.predictions is None]
    empty = [video.id for video in videos if video.id in matches and not video.predictions]
    unknown = sorted(set(predictions) - set(matches.values()))
    findings = {
        "Missing from the predictions, and scored 0": missing,
        "With an empty list of predictions, and scored 0": empty,
        "Not in the references, and ignored": unknown,
        "With no events in a reference set, and left out of that set": unannotated,
        "With a predicted span that ends before it starts, and so overlaps nothing": [
            video.id for video in videos if _has_reversed(video.predictions or ())
        ],
        "With a reference span that ends before it starts, and so overlaps nothing": [
            video.id for video in videos if any(map(_has_reversed, video.references))
        ],
        "With no known duration, and so scored only up to the last reference event, which has no "
        "end (--videos scores it too)": open_ended,
    }
    counts = {"scored": len(videos), "missing": len(missing), "empty": len(empty)}
    notes = [note(finding, ids) for finding, ids in findings.items() if ids]
    notes += _other_unit(videos)
    return Lineup(videos, counts | {"unknown": len(unknown)}, notes, uneventful)


def note(finding: str, ids: Sequence[str]) -> str:
    return f"{finding}: {len(ids):,} video{'s' * (len(ids) != 1)} ({some_of(ids, 3)})."


def _other_unit(videos: Sequence[Video]) -> list[str]:
    """With no durations to go by, two units still show as times of very different sizes."""
    ratios = []
    for video in videos:
        ours = max((event.end for event in video.predictions or ()), default=0)
        theirs = max(event.end for events in video.references for event in events)
        if ours > 0 and theirs > 0:
            ratios.append(theirs / ours)
    ratio = statistics.median(ratios or [1])
    if 1 / _OTHER_UNIT < ratio < _OTHER_UNIT:
        return []
    larger, smaller = ("references", "predictions")[:: 1 if ratio > 1 else -1]
    return [
        f"The {larger}' times are about {max(ratio, 1 / ratio):,.0f} times the {smaller}'. Both "
        "must be in seconds, not frames, milliseconds or h:mm:ss typed as mm:ss."
    ]


def _check(captions: Captions, name: str, open_ends: bool = False) -> None:
    for id, events in captions.items():
        if len(events) > MOST_EVENTS:
            raise AiemError(f"{name}, video {id}: more than {MOST_EVENTS:,} events")
        for number, event in enumerate(events, 1):
            end = event.start if open_ends and event.end == math.inf else event.end
            if not (abs(event.start) < MOST_SECONDS and abs(end) < MOST_SECONDS):
                problem = f"[{event.start}, {event.end}] is not a span of seconds"
            elif len(event.sentence) > MOST_CHARACTERS:
                problem = f"the sentence is longer than {MOST_CHARACTERS:,} characters"
            else:
                continue
            raise AiemError(f"{name}, video {id}, event {number}: {problem}")


def _with_common_ids(references: Sequence[Captions]) -> list[Captions]:
    """The sets with one spelling per video, in an order that depends only on what they hold."""

    def largest_first(annotations: Captions) -> tuple[int, list[tuple[str, str]]]:
        return -len(annotations), sorted((id, repr(annotations[id])) for id in annotations)

    known: set[str] = set()
    sets: list[Captions] = []
    for annotations in sorted(references, key=largest_first) if len(references) > 1 else references:
        matches = match_ids(annotations, known)
        sets.append({matches.get(id, id): events for id, events in annotations.items()})
        known.update(sets[-1])
    return sets


def _mostly_before(seconds: float, events: Sequence[Event]) -> list[Event]:
    return [event for event in events if (event.start + event.end) / 2 < seconds]


def _has_reversed(events: Sequence[Event]) -> bool:
    return any(event.end < event.start for event in events)
