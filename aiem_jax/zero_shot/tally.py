"""Drops unsure events, and counts so that it can say why a video gave none."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from aiem_jax.events import Event

T = TypeVar("T")


class Tally:
    def __init__(self, silence: float) -> None:
        self.least_score = 1 - silence
        self.spans, self.events = 0, 0
        self.best: float | None = None  # the highest score so far

    def counted(self, spans: Iterable[T]) -> Iterator[T]:
        """None is a gap, and does not count."""
        for span in spans:
            self.spans += span is not None
            yield span

    def passed(self, event: Event | None) -> Event | None:
        """The event, if it is sure enough."""
        if event is None:
            return None
        self.best = max(self.best or 0, event.score)
        if event.score <= self.least_score:
            return None
        self.events += 1
        return event

    def reason(self, picks: bool) -> str:
        """Why nothing passed. `picks` is true with a list of phrases, and false with a writer."""
        if not self.spans:
            return "nothing moves in it for as long as a second, and it shows no slide or screen"
        if self.best is not None:
            return (
                f"its best score is {self.best:.2f}, and must be over {self.least_score:.2f}. "
                "--config.decode.silence=1 gives unsure events too"
            )
        spans = "its one span" if self.spans == 1 else f"any of its {self.spans} spans"
        if picks:
            return f"none of the phrases fits {spans}"
        return f"the writer found nothing to say about {spans}"
