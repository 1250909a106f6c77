"""Fits retrieval to the training events.

The networks train on what is retrieved for each video by a map that never saw it. Otherwise they
would learn to trust retrieval that fails on new videos.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from aiem_jax.backbones.towers import unit
from aiem_jax.online.retrieval.ranking import Order, Ranker, Retrieved, Tuning
from aiem_jax.online.retrieval.shortlist import SentenceIndex, SentenceMap, Shortlist
from aiem_jax.online.retrieval.topics import Topics
from aiem_jax.online.settings import OnlineSettings

TUNING_EVENTS = 800  # that a choice is judged on
MOST_FITTED_EVENTS = 20_000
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

    def first_events(self, count: int) -> "Video":
        return Video(self.fold, *(array[:count] for array in self[1:]))


class Fold(NamedTuple):
    """What is fitted without some videos."""

    map: SentenceMap
    counts: np.ndarray  # [N], with 0 for the phrases that only the held-out videos have
    order: Order
    sentences: np.ndarray  # those of its events


Searched = tuple[Fold, Video, list[Shortlist]]


@dataclass(frozen=True, eq=False)
class Corpus:
    settings: OnlineSettings
    videos: Sequence[Video]
    sentences: np.ndarray  # [sentences, E], the most frequent first
    table: np.ndarray  # [N, E]
    owners: np.ndarray  # [N]: the only fold that a phrase comes from, or -1

    def fit(self, tuning: Tuning, without: int) -> Fold:
        """Fold `retrieval.folds` leaves nothing out, and nor does one that has all the events."""
        videos = [v for v in self.videos if v.fold != without and len(v.sentences)]
        videos = videos or list(self.videos)
        sentences = np.concatenate([video.sentences for video in videos])
        features = np.concatenate([tuning.features(video.summaries) for video in videos])
        some = slice(None, None, 1 + len(features) // MOST_FITTED_EVENTS)
        fitted = SentenceMap.fit(
            features[some], self.sentences[sentences[some]], tuning.ridge, tuning.shrinkage
        )
        phrases = [video.phrases for video in videos]
        counts = np.bincount(np.concatenate(phrases) + 1, minlength=len(self.table) + 1)[1:]
        if not counts.any():  # a table of the user's
            counts = (self.owners != without) | (self.owners == without).all()
        lengths = np.concatenate([video.lengths for video in videos])
        order = Order.fit(phrases, lengths, len(self.table))
        return Fold(fitted, counts, order, sentences)

    def held_out(self, tuning: Tuning, number: int) -> list[np.ndarray]:
        """For each event of a fold's videos: its fused embedding [E], and its best rows [k]."""
        videos, keys = [v for v in self.videos if v.fold == number], self.settings.retrieval
        fused, rows, count = [], [], self.settings.read_phrases
        for fold, video, shortlists in self._search(tuning, number, videos):
            for found in self._ranked(tuning, fold, video, shortlists):
                fused.append(found.fused(self.table, fold.map.text_centre, keys.fusion_k))
                rows.append([*found.rows, *[-1] * count][:count])
        return [
            np.array(fused, np.float32).reshape(len(fused), self.table.shape[1]),
            np.array(rows, np.int32).reshape(len(rows), count),
        ]

    def tuned(self) -> Tuning:
        """By the likeness of what is retrieved for held-out events to their true sentences."""
        videos, events = [], 0
        for video in sorted(self.videos, key=lambda video: video.fold):
            if events < TUNING_EVENTS:
                videos.append(video.first_events(TUNING_EVENTS // 4))
                events += len(videos[-1].sentences)

        def search(tuning: Tuning) -> list[Searched]:
            folds = itertools.groupby(videos, lambda video: video.fold)
            return [one for number, own in folds for one in self._search(tuning, number, list(own))]

        best = Tuning()
        searched = search(best)
        score = self._score(best, searched)
        for name, values in CHOICES.items():
            for value in values:
                tuning = dataclasses.replace(best, **{name: value})
                tried = search(tuning) if name in CHANGE_THE_MAP else searched
                if (new := self._score(tuning, tried)) > score:
                    best, searched, score = tuning, tried, new
        return best

    def _search(self, tuning: Tuning, without: int, videos: Sequence[Video]) -> Iterator[Searched]:
        if not videos:
            return
        fold = self.fit(tuning, without)
        index = SentenceIndex(fold.map, self.table, fold.counts > 0)
        features = np.concatenate([tuning.features(video.summaries) for video in videos])
        found = iter(index.search(features, self.settings.shortlist))
        for video in videos:
            yield fold, video, list(itertools.islice(found, len(video.sentences)))

    def _ranked(
        self, tuning: Tuning, fold: Fold, video: Video, shortlists: list[Shortlist]
    ) -> Iterator[Retrieved]:
        ranker = Ranker(fold.counts, fold.order, tuning, self.settings)
        return map(ranker.rank, shortlists, video.lengths)

    def _score(self, tuning: Tuning, searched: Sequence[Searched]) -> float:
        total = 0.0
        for fold, video, shortlists in searched:
            centre = fold.map.text_centre
            ranked = self._ranked(tuning, fold, video, shortlists)
            for found, sentence in zip(ranked, video.sentences, strict=True):
                fused = found.fused(self.table, centre, len(found.rows))
                total += unit(fused) @ unit(self.sentences[sentence] - centre)
        return total

    def topics(self, folds: Sequence[Fold], tuning: Tuning, basis: np.ndarray) -> Topics:
        """`basis` [E, Q] shortens the sentences' embeddings."""
        frequent = self.sentences[: self.settings.ranking.topics]
        keys = [
            fold.map.keys(frequent) * np.isin(np.arange(len(frequent)), fold.sentences)[:, None]
            for fold in folds
        ]
        embeddings = unit((frequent - folds[-1].map.text_centre) @ basis) * basis.shape[1] ** 0.5
        return Topics(
            np.array(tuning.background, np.float32),
            np.stack([fold.map.centre for fold in folds]),
            np.stack([fold.map.whiten for fold in folds]),
            np.stack(keys),
            embeddings * 1.4,  # a frame's mix of them is shorter than each
        )
