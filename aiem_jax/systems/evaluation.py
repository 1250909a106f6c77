"""Captions a set of videos and scores the result. Hosts share the videos; each counts once."""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.metrics.scorer import Scorer
from aiem_jax.platform import hosts
from aiem_jax.platform.progress import progress
from aiem_jax.systems.encoded import Encoded

T = TypeVar("T")
Captions = Mapping[str, Sequence[Event]]
# From videos' names to each one's result or error, in any order.
Work = Callable[[Sequence[str]], Iterable[tuple[str, T | AiemError]]]
Batched = Callable[[Iterable[tuple[str, Encoded]]], Iterable[tuple[str, T]]]


def share_out(
    names: Sequence[str], work: Work[T], stop: Callable[[], bool] = lambda: False
) -> tuple[dict[str, T], dict[str, str], bool]:
    """This host's results, all hosts' unreadable videos, and whether all got to their end."""
    mine = hosts.share(names)
    done: dict[str, T] = {}
    problems = {}
    with progress(None, "captioning", "video", total=len(mine), leave=False) as bar:
        results = iter(work(mine))
        while not stop() and (result := next(results, None)):
            name, outcome = result
            if isinstance(outcome, AiemError):
                problems[name] = str(outcome)
            else:
                done[name] = outcome
            bar.update()
    return done, hosts.merge(problems), all(hosts.gather(len(done) + len(problems) == len(mine)))


def merge_captions(mine: Captions) -> dict[str, list[Event]]:
    """All hosts' events, on every host."""
    rows = {name: list(map(dataclasses.astuple, events)) for name, events in mine.items()}

    def event(row: Sequence[Any]) -> Event:
        sent = Event(*row)
        return dataclasses.replace(sent, phrases=tuple(sent.phrases))  # JSON made it a list

    return {name: list(map(event, own)) for name, own in hosts.merge(rows).items()}


def one_at_a_time(function: Callable[[str], T]) -> Work[T]:
    def work(names: Sequence[str]) -> Iterator[tuple[str, T | AiemError]]:
        for name in names:
            try:
                yield name, function(name)
            except AiemError as error:
                yield name, error

    return work


def in_batches(encode: Work[Encoded], batched: Batched[T]) -> Work[T]:
    """The videos that `encode` can read go through `batched`, and the others come last."""

    def work(names: Sequence[str]) -> Iterator[tuple[str, T | AiemError]]:
        failed: dict[str, AiemError] = {}

        def readable() -> Iterator[tuple[str, Encoded]]:
            for name, encoded in encode(names):
                if isinstance(encoded, AiemError):
                    failed[name] = encoded
                else:
                    yield name, encoded

        yield from batched(readable())
        yield from failed.items()

    return work


def score_once(
    scorer: Scorer, predictions: Captions, references: Sequence[Captions], stop: Callable[[], bool]
) -> dict[str, float] | None:
    """The first host scores a validation, and all get the result. None if a stop cut it short."""

    def score() -> dict[str, float] | None:
        try:
            scores = dict(scorer.score(predictions, references).overall)
        except AiemError:
            if stop():  # Slurm signals every process of a job, and so Java too
                return None
            raise
        if not suits_cider(references):
            del scores["cider"]
        return scores

    return hosts.from_first(score)


def suits_cider(references: Sequence[Captions]) -> bool:
    """Where a video has one sentence, CIDEr gives the right answer 0, and wrong events more."""
    sentences: dict[str, set[str]] = collections.defaultdict(set)
    for videos in references:
        for name, events in videos.items():
            sentences[name] |= {event.sentence for event in events}
    counts = [len(own) for own in sentences.values() if own]
    return 2 * counts.count(1) <= len(counts)
