"""The baseline that never looks: what a model must beat to be of any use."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from aiem_jax.events import Event
from aiem_jax.metrics.ngrams import Cider
from aiem_jax.metrics.tokenizer import tokenize

CANDIDATES = 200  # training sentences, evenly spread
MOST_SPANS = 1000  # of one video


def typical_sentence(corpus: Sequence[str], among: Sequence[str] | None = None) -> str:
    """The one that agrees most with the others, by CIDEr with the corpus's weights."""
    among = among or corpus[:: 1 + len(corpus) // CANDIDATES]
    cider, words = Cider(map(tokenize, corpus)), [tokenize(sentence) for sentence in among]
    agreement = np.zeros(len(among))
    for (number, own), (_, other) in itertools.permutations(enumerate(words), 2):
        agreement[number] += cider.score(own, other)
    return among[int(np.argmax(agreement))]


def blind(training: Sequence[Event], durations: Mapping[str, float]) -> dict[str, list[Event]]:
    """Equal spans of about the median training event's length, each with the typical sentence."""
    sentence = typical_sentence([event.sentence for event in training])
    length = max(np.median([event.end - event.start for event in training]), 1e-3)
    found = {}
    for name, duration in durations.items():
        edges = np.linspace(0, duration, np.clip(round(duration / length), 1, MOST_SPANS) + 1)
        found[name] = [Event(*span, sentence) for span in itertools.pairwise(edges.tolist())]
    return found
