"""Counts written phrases, merges those with the same words, and keeps the most frequent."""

import itertools
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from aiem_jax.annotations.ids import bare_id
from aiem_jax.phrases import grammar

MOST_PHRASES = 30_000


@dataclass(frozen=True)
class Phrase:
    text: str
    count: int
    video: str | None  # the only video that it came from, if there is just one


def merge_key(phrase: str) -> str:
    """The same for phrases with the same set of words, whatever their order, case and marks."""
    return " ".join(sorted(set(grammar.split(phrase)) - {","}))


def collect(
    written: Iterable[tuple[str | None, Sequence[str]]],
    most: int = MOST_PHRASES,
    listed: Sequence[str] = (),
) -> list[Phrase]:
    """The most frequent phrases, from pairs of a video's id and the phrases of one caption.

    `listed` phrases were chosen by a person, so they come first, in their order.
    """
    spellings: defaultdict[str, Counter[str]] = defaultdict(Counter)
    owners: dict[str, str | None] = {}
    for video, phrases in itertools.chain(written, ((None, [text]) for text in listed)):
        for key, text in {merge_key(text): " ".join(text.split()) for text in phrases}.items():
            if not key:
                continue
            spellings[key][text] += 1
            owner = owners.get(key, video)
            if owner is not None and video is not None and bare_id(owner) == bare_id(video):
                owners[key] = min(owner, video)
            else:
                owners[key] = None
    merged = {
        key: Phrase(min(texts, key=lambda text: (-texts[text], text)), texts.total(), owners[key])
        for key, texts in spellings.items()
    }
    # Ties go by a hash: by the alphabet, the cut would keep "adding ..." and drop "wiping ...".
    ranked = sorted(merged, key=lambda key: (-merged[key].count, zlib.crc32(key.encode()), key))
    keys = dict.fromkeys([*filter(None, map(merge_key, listed)), *ranked])
    return [merged[key] for key in keys][:most]
