"""Names looks by their nearest phrases, and joins stable runs of them into events, online."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import jax
import numpy as np

from aiem_jax.events import Event
from aiem_jax.phrases.retrieval import top_k
from aiem_jax.systems.zero_shot.looks import Look

# These compete with the phrases, and nothing is said where one of them wins.
NOTHING = ("a blurry image", "a black screen", "a blank white screen", "static noise")
LEAST_LOGIT = -8.0  # of SigLIP; below it a phrase does not fit
SAME_SCENE = 0.85  # the cosine between two looks
CLEAR_LEAD = 5.0  # in logits; within one scene, another phrase must lead by this to take over
LONGEST_EVENT = 60.0  # seconds; so that a stream which never changes still gives events
SHOWN_PHRASES = 5

_top_k = jax.jit(top_k, static_argnums=2)


@dataclass(frozen=True)
class Match:
    row: int  # the nearest of the phrases and NOTHING
    logit: float
    phrases: tuple[str, ...]  # best first; empty if nothing fits


class Matcher:
    def __init__(
        self, phrases: Sequence[str], embeddings: np.ndarray, scale: float, bias: float
    ) -> None:
        """`embeddings` has a unit row for each of the phrases, and then for each of NOTHING."""
        self.phrases, self.embeddings, self.scale, self.bias = phrases, embeddings, scale, bias
        self._on_device = jax.device_put(embeddings)

    def logit(self, embedding: np.ndarray, row: int) -> float:
        return self.scale * float(embedding @ self.embeddings[row]) + self.bias

    def match(self, embedding: np.ndarray) -> Match:
        cosines, rows = jax.device_get(_top_k(embedding, self._on_device, SHOWN_PHRASES))
        logit = self.scale * float(cosines[0]) + self.bias
        fits = rows[0] < len(self.phrases) and logit >= LEAST_LOGIT
        names = tuple(self.phrases[row] for row in rows if fits and row < len(self.phrases))
        return Match(int(rows[0]), logit, names)


class _Run:
    def __init__(self, first: Look) -> None:
        self.start, self.last, self.total, self.looks = first.since, first, first.embedding, 1

    def extend(self, look: Look) -> None:
        self.last, self.total, self.looks = look, self.total + look.embedding, self.looks + 1


class Joiner:
    """Takes looks in order, and gives each event once the second look after its end is in."""

    def __init__(self, matcher: Matcher) -> None:
        self.matcher = matcher
        self._run: _Run | None = None
        self._stray: Look | None = None  # one look that differs may be only a flicker

    def add(self, look: Look) -> Iterator[Event]:
        run, stray = self._run, self._stray
        if run is None:
            self._run = _Run(look)
        elif not self._differs(run, look):
            self._stray = None
            if look.since - run.start < LONGEST_EVENT:
                run.extend(look)
            else:
                self._run = _Run(look)
                yield from self._event(run, look.since)
        elif stray is None:
            self._stray = look
        else:
            self._run, self._stray = _Run(stray), None
            if run.looks > 1:
                yield from self._event(run, stray.since)
            yield from self.add(look)

    def finish(self, end: float) -> Iterator[Event]:
        if self._run:
            yield from self._event(self._run, self._stray.since if self._stray else end)

    def _differs(self, run: _Run, look: Look) -> bool:
        old, new = self.matcher.match(run.total), self.matcher.match(look.embedding)
        if old.phrases[:1] == new.phrases[:1]:
            return False
        lead = new.logit - self.matcher.logit(look.embedding, old.row)
        return lead > CLEAR_LEAD or float(look.embedding @ run.last.embedding) < SAME_SCENE

    def _event(self, run: _Run, end: float) -> Iterator[Event]:
        match = self.matcher.match(run.total)
        if match.phrases and end > run.start:
            score = float(1 / (1 + np.exp(-match.logit)))
            yield Event(run.start, end, match.phrases[0], score, match.phrases)
