"""Levenshtein's distance between two long lists of labels."""

import functools
from collections import defaultdict
from collections.abc import Sequence


def edit_distance(first: Sequence[str], second: Sequence[str]) -> int:
    """By Myers's algorithm (1999), in which an integer holds a column of the table.

    Bit n of `rises` or `falls` says that the distance changes by 1 from row n to row n + 1.
    """
    places = defaultdict(list)
    for place, label in enumerate(first):
        places[label].append(place)

    @functools.lru_cache(maxsize=1024)
    def bits_of(label: str) -> int:
        return sum(1 << place for place in places[label])

    every = (1 << len(first)) - 1
    rises, falls = every, 0
    for label in second:
        equal = bits_of(label) | falls
        diagonal = (((equal & rises) + rises) ^ rises) | equal  # where that step costs nothing
        rises_across = (falls | ~(diagonal | rises)) << 1 | 1
        falls_across = (rises & diagonal) << 1
        rises = (falls_across | ~(diagonal | rises_across)) & every
        falls = diagonal & rises_across & every
    return len(second) + rises.bit_count() - falls.bit_count()
