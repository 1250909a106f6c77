"""Counts written phrases, merges those with the same words, and keeps the most frequent."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from aiem_jax.phrases import grammar

MOST_PHRASES = 30_000


@dataclass(frozen=True)
class Phrase:
    text: str
    count: int
    video: str | None  # the only video that it came from, if there is just one


def bare_id(video: str) -> str:
    """A YouTube id without ActivityNet's prefix, so that data sets can be compared."""
    return video.removeprefix("v_") if len(video) == 13 else video


def merge_key(phrase: str) -> str:
    """The same for phrases with the same set of words, whatever their order, case and marks."""
    return " ".join(sorted(set(grammar.split(phrase)) - {","}))


def collect(
    written: Iterable[tuple[str | None, Sequence[str]]], most: int = MOST_PHRASES
) -> list[Phrase]:
    """The most frequent phrases, from pairs of a video's id and the phrases of one caption."""
    spellings: defaultdict[str, Counter[str]] = defaultdict(Counter)
    owners: dict[str, str | None] = {}
    for video, phrases in written:
        for key, text in {merge_key(text): " ".join(text.split()) for text in phrases}.items():
            if not key:
                continue
            spellings[key][text] += 1
            owner = owners.get(key, video)
            if owner is not None and video is not None and bare_id(owner) == bare_id(video):
                owners[key] = min(owner, video)
            else:
                owners[key] = None
    merged = [
        Phrase(min(counts, key=lambda text: (-counts[text], text)), counts.total(), owners[key])
        for key, counts in spellings.items()
    ]
    # Ties go by a hash: by the alphabet, the cut would keep "adding ..." and drop "wiping ...".
    merged.sort(key=lambda phrase: (-phrase.count, zlib.crc32(phrase.text.encode()), phrase.text))
    return merged[:most]
