"""Gives a talk its chapters, from its transcript."""

import functools
import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from aiem_jax.backbones.towers import TextEncoder
from aiem_jax.events import Event
from aiem_jax.zero_shot import titles, topics
from aiem_jax.zero_shot.looks import Look
from aiem_jax.zero_shot.screens import has_new_content

LEAST_TALK, LEAST_TALK_SHARE = 45.0, 0.3  # of speech: seconds, and the share of the video
LEAD_IN = 15.0  # seconds; a first word that comes sooner puts the first chapter at the start


def is_talk(cues: Iterable[Event], duration: float) -> bool:
    spoken = sum(sentence.end - sentence.start for sentence in topics.sentences_of(cues))
    return spoken >= max(LEAST_TALK, LEAST_TALK_SHARE * duration)


def slide_changes(looks: Iterable[Look]) -> list[float]:
    return [
        look.start
        for last, look in itertools.pairwise(looks)
        if look.screen and has_new_content(last.thumbnails[-1], look.thumbnails[-1])
    ]


class Chapters:
    def __init__(self, embedder: str) -> None:
        self.embedder = embedder

    @functools.cached_property
    def _encoder(self) -> TextEncoder:
        return TextEncoder.load(self.embedder)

    def __call__(
        self, cues: Iterable[Event], duration: float, slides: Sequence[float] = ()
    ) -> list[Event]:
        """Each lasts until the next, and the last one until `duration`."""
        if not (sentences := topics.sentences_of(cues)):
            return []
        texts = [sentence.sentence for sentence in sentences]
        embeddings = self._encoder.embed(texts)
        firsts = topics.first_sentences(sentences, embeddings, slides)
        starts = [sentences[first].start for first in firsts]
        starts[0] *= starts[0] > LEAD_IN
        chapters: list[Event] = []
        for (first, after), (start, end) in zip(
            itertools.pairwise([*firsts, len(texts)]),
            itertools.pairwise([*starts, duration]),
            strict=True,
        ):
            if start < (end := min(end, duration)):
                own = np.isin(np.arange(len(texts)), range(first, after))
                taken = [chapter.sentence for chapter in chapters]
                title = titles.usual_title(texts, own, end - start, duration) or titles.key_phrase(
                    texts, embeddings, own, taken, self._encoder.embed
                )
                chapters.append(Event(start, end, title, given_at=duration))
        return chapters
