"""The baseline that never looks: what a model must beat to be of any use."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from aiem_jax.events import Event
from aiem_jax.metrics.ngrams import Cider
from aiem_jax.metrics.tokenizer import tokenize
from aiem_jax.metrics.videos import MOST_EVENTS

CANDIDATES = 200  # training sentences, evenly spread
SHORTEST_SPAN = 0.25  # seconds, where most training events are instants


def typical_sentence(among: Sequence[str], cider: Cider) -> str:
    """The one that agrees most with the others."""
    words = [tokenize(sentence) for sentence in among]
    agreement = np.zeros(len(among))
    for (number, own), (_, other) in itertools.permutations(enumerate(words), 2):
        agreement[number] += cider.score(own, other)
    return among[int(np.argmax(agreement))]


def blind(training: Sequence[Event], durations: Mapping[str, float]) -> dict[str, list[Event]]:
    """Equal spans of about the median training event's length, each with the typical sentence."""
    corpus = [event.sentence for event in training]
    sentence = typical_sentence(
        corpus[:: 1 + len(corpus) // CANDIDATES], Cider(map(tokenize, corpus))
    )
    length = max(np.median([event.end - event.start for event in training]), SHORTEST_SPAN)
    found = {}
    for name, duration in durations.items():
        edges = np.linspace(0, duration, np.clip(round(duration / length), 1, MOST_EVENTS) + 1)
        found[name] = [Event(*span, sentence) for span in itertools.pairwise(edges.tolist())]
    return found
