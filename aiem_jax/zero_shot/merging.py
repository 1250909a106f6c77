"""Joins neighbouring events that say the same."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator

from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.phrases import grammar, words

LONGEST_EVENT = 30.0  # seconds; so that a stream which never changes still gives events
_FILLERS = words.BE | {"a", "an", "the", "his", "her", ",", "young"}
_PERSON = {"person", "man", "woman", "boy", "girl", "child"}
_SAME_THING = {"desk": "table", "laptop": "computer", "couch": "sofa", "road": "street"}


def says_the_same(first: str, second: str) -> bool:
    """The actions are the same, and so are the subject and the object but for adjectives."""
    ours, theirs = _words(first), _words(second)
    ignored = _FILLERS | (_PERSON if "person" in ours + theirs else set())
    fewer, more = sorted((set(ours) - ignored, set(theirs) - ignored), key=len)
    lone_verb = any(words.BE.intersection(own[-2:-1]) for own in (ours, theirs))
    same_object = lone_verb or ours[-1:] == theirs[-1:]
    return fewer <= more and same_object and _actions(first) == _actions(second)


def _words(sentence: str) -> list[str]:
    nouns = map(grammar.singular, grammar.split(sentence.rstrip(".")))
    return [_SAME_THING.get(word, word) for word in nouns]


def _actions(sentence: str) -> set[str]:
    return {verb.base for verb in grammar.find_verbs(grammar.split(sentence))}


def merged(events: Iterable[Event | None], same: Callable[[str, str], bool]) -> Iterator[Event]:
    """Each event once the next is known. None is a gap, across which nothing is joined."""
    held = None
    try:
        for event in events:
            if (
                held
                and event
                and event.start <= held.end
                and event.end - held.start <= LONGEST_EVENT
                and same(held.sentence, event.sentence)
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
