"""Joins neighbouring events that say the same."""

import dataclasses
import re
from collections.abc import Iterable, Iterator

from aiem_jax.errors import AiemError
from aiem_jax.events import Event

LONGEST_EVENT = 30.0  # seconds; so that a stream which never changes still gives events


def _gist(sentence: str) -> list[str]:
    """A writer says "a person" in one span and "the person" in the next."""
    return re.sub(r"\b(an?|the) |[.,]", "", sentence.lower()).split()


def merged(events: Iterable[Event | None]) -> Iterator[Event]:
    """Each event once the next is known. None is a gap, across which nothing is joined."""
    held = None
    try:
        for event in events:
            if (
                held
                and event
                and event.start <= held.end
                and event.end - held.start <= LONGEST_EVENT
                and _gist(held.sentence) == _gist(event.sentence)
            ):
                surer = max(held, event, key=lambda either: either.score)
                held = dataclasses.replace(surer, start=held.start, end=max(held.end, event.end))
                continue
            done, held = held, event
            if done:
                yield done
    except (AiemError, KeyboardInterrupt):  # what was worded before a failure still holds
        if held:
            yield held
        raise
    if held:
        yield held
