"""Fits retrieval to the training events.

The networks train on what is retrieved for each video by a map that never saw it. Otherwise they
would learn to trust retrieval that fails on new videos.
"""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from aiem_jax.backbones.towers import unit
from aiem_jax.media.grids import chunks
from aiem_jax.systems.spans.frames import Topics
from aiem_jax.systems.spans.retrieval import Order, Retriever, SentenceMap, Tuning

MOST_TOPICS = 256
TUNING_EVENTS = 800  # that a choice is judged on
MOST_FITTED_EVENTS = 20_000
# The keys of so many phrases do not stay in the cache, so a pass over them serves many videos.
LARGE_TABLE, VIDEOS_A_PASS = 10_000, 16
# Each key is tried in turn, and keeps its best value.
CHOICES = {
    "order": (0.4, 0.8),
    "length": (0.3, 0.7),
    "ridge": (0.3, 30.0),
    "background": (0.5,),
    "shrinkage": (5.0,),
    "sharpness": (10.0, 14.0, 30.0),
}
CHANGE_THE_MAP = ("ridge", "background", "shrinkage")


class Video(NamedTuple):
    """One annotator's events, in the order of their ends."""

    fold: int
    summaries: np.ndarray  # [events, 3, P]
    lengths: np.ndarray  # [events]: in frames
    sentences: np.ndarray  # int [events]: rows of all the sentences' embeddings
    phrases: np.ndarray  # int [events]: rows of the table, or -1


class Fold(NamedTuple):
    map: SentenceMap
    counts: np.ndarray  # [N], with 0 for the phrases that only the held-out videos have
    order: Order
    sentences: np.ndarray  # those of its events


@dataclass(frozen=True, eq=False)
class Corpus:
    videos: Sequence[Video]
    sentences: np.ndarray  # [sentences, E], the most frequent first
    table: np.ndarray  # [N, E]
    owners: np.ndarray  # [N]: the only fold that a phrase comes from, or -1
    folds: int
    k: int

    def fit(self, tuning: Tuning, without: int) -> Fold:
        """Fold number `folds` leaves nothing out, and nor does a fold that has all the events."""
        videos = [v for v in self.videos if v.fold != without and len(v.sentences)]
        videos = videos or list(self.videos)
        sentences = np.concatenate([video.sentences for video in videos])
        looks = np.concatenate([tuning.looks(video.summaries) for video in videos])
        some = slice(None, None, 1 + len(looks) // MOST_FITTED_EVENTS)
        fitted = SentenceMap.fit(
            looks[some], self.sentences[sentences[some]], tuning.ridge, tuning.shrinkage
        )
        phrases = [video.phrases for video in videos]
        counts = np.bincount(np.concatenate(phrases) + 1, minlength=len(self.table) + 1)[1:]
        if not counts.any():  # a table of the user's
            counts = (self.owners != without) | (self.owners == without).all()
        lengths = np.concatenate([video.lengths for video in videos])
        order = Order.fit(phrases, lengths, len(self.table))
        return Fold(fitted, counts, order, sentences)

    def cosines(self, fold: Fold, tuning: Tuning, videos: Iterable[Video]) -> Iterator[np.ndarray]:
        """[events, N] for each video: of its events' queries to the fold's keys."""
        keys = fold.map.keys(self.table)
        for group in chunks(videos, VIDEOS_A_PASS if len(keys) > LARGE_TABLE else 1):
            queries = [fold.map.queries(tuning.looks(video.summaries)) for video in group]
            ends = np.cumsum([len(own) for own in queries])
            yield from np.split(np.concatenate(queries) @ keys.T, ends[:-1])

    def held_out_meanings(self, folds: Sequence[Fold], tuning: Tuning) -> np.ndarray:
        """[events, E] of all videos, each by the fold that leaves it out."""
        found = {}
        for number, fold in enumerate(folds[: self.folds]):
            own = {at: video for at, video in enumerate(self.videos) if video.fold == number}
            for at, cosines in zip(own, self.cosines(fold, tuning, own.values()), strict=True):
                found[at] = self.meanings(fold, tuning, own[at], cosines)
        return np.concatenate([found[at] for at in sorted(found)])

    def meanings(self, fold: Fold, tuning: Tuning, video: Video, cosines: np.ndarray) -> np.ndarray:
        """[events, E]: the expected embeddings, from the events' `cosines` to the fold's keys."""
        retriever, centre = Retriever(fold.counts, fold.order, tuning, self.k), fold.map.text_centre
        found = [
            one.meaning(self.table, centre)
            for one in map(retriever.retrieve, cosines, video.lengths)
        ]
        return np.reshape(found, (len(cosines), len(centre))).astype(np.float32)

    def tuned(self) -> Tuning:
        """By the likeness of what is retrieved for held-out events to their true sentences."""
        best = Tuning()
        trials = list(self._trials(best))
        score = self._score(best, trials)
        for name, values in CHOICES.items():
            for value in values:
                tuning = dataclasses.replace(best, **{name: value})
                tried = list(self._trials(tuning)) if name in CHANGE_THE_MAP else trials
                if (new := self._score(tuning, tried)) > score:
                    best, trials, score = tuning, tried, new
        return best

    def _trials(self, tuning: Tuning) -> Iterator[tuple[Fold, Video, np.ndarray]]:
        events = 0
        for number in range(self.folds):
            fold = self.fit(tuning, number)
            own = [video for video in self.videos if video.fold == number]
            for video, cosines in zip(own, self.cosines(fold, tuning, own), strict=True):
                yield fold, video, cosines[: TUNING_EVENTS // 4]
                if (events := events + len(video.sentences)) >= TUNING_EVENTS:
                    return

    def _score(self, tuning: Tuning, trials: Iterable[tuple[Fold, Video, np.ndarray]]) -> float:
        total = 0.0
        for fold, video, found in trials:
            truth = self.sentences[video.sentences[: len(found)]] - fold.map.text_centre
            total += (unit(self.meanings(fold, tuning, video, found)) * unit(truth)).sum()
        return total

    def topics(self, folds: Sequence[Fold], tuning: Tuning, basis: np.ndarray) -> Topics:
        """`basis` [E, Q] shortens the sentences' embeddings."""
        frequent = self.sentences[:MOST_TOPICS]
        keys = [
            fold.map.keys(frequent) * np.isin(np.arange(len(frequent)), fold.sentences)[:, None]
            for fold in folds
        ]
        meanings = unit((frequent - folds[-1].map.text_centre) @ basis) * basis.shape[1] ** 0.5
        return Topics(
            np.array(tuning.background, np.float32),
            np.stack([fold.map.centre for fold in folds]),
            np.stack([fold.map.whiten for fold in folds]),
            np.stack(keys),
            meanings * 1.4,  # a frame's mix of them is shorter than each
        )
