"""Lets the evaluators' measures, which read only ASCII, compare words in any language, and emoji.

The official evaluators drop everything outside ASCII. This scorer does the same in English, so that
its scores equal theirs even where English borrows a word such as "sauté". It tells English by words
such as "the" in a video's references.

In other videos, and in a sentence that is mostly outside ASCII, each accented word, word of another
script or emoji is replaced by a made-up ASCII word. So such words must match exactly, or character
by character in scripts without spaces.
"""

import collections
import functools
import hashlib
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator

# These put no spaces between words, so each character counts as one.
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")
_LETTERS = str.maketrans("0123456789abcdef", "bcdfghjklmnpqrtv")  # no vowels, so no stems
# Common in English captions, and rare in other languages.
_ENGLISH = re.compile(
    r"\b(?:the|and|with|into|onto|from|then|while|some|his|their|they|she|it|its|this|that|add)\b",
    re.I,
)
_BORROWED_PER_ENGLISH_WORD = 4
_MOST_BORROWED_IN_A_SENTENCE = 2


def is_english(sentences: Iterable[str]) -> bool:
    """True unless they have words outside ASCII, and too few common English words beside those."""
    text = " ".join(sentences)
    if text.isascii():
        return True
    lost = sum(kind not in ("", "ascii") for kind, _ in _words(text))
    return lost <= _BORROWED_PER_ENGLISH_WORD * len(_ENGLISH.findall(text))


def in_ascii(sentence: str) -> str:
    """As `spelt_in_ascii` if at least half of its words would be lost, and else unchanged."""
    if sentence.isascii():
        return sentence
    counts = collections.Counter(kind for kind, _ in _words(sentence))
    others = counts["spaced"] + counts["emoji"] + counts["unspaced"] / 2  # two characters a word
    foreign = others > 0 or counts["accented"] > _MOST_BORROWED_IN_A_SENTENCE
    mostly = others + counts["accented"] >= counts["ascii"]
    return spelt_in_ascii(sentence) if foreign and mostly else sentence


def spelt_in_ascii(sentence: str) -> str:
    """With a made-up word for each word or emoji outside ASCII, the same wherever it comes."""
    if sentence.isascii():
        return sentence
    words = _words(sentence.replace("\u2019", "'"))
    return "".join(
        text if kind in ("", "ascii") else f" {_stand_in(text)} " for kind, text in words
    )


def _words(text: str) -> Iterator[tuple[str, str]]:
    """Each word with its kind. What lies between words has the kind ""."""
    for kind, group in itertools.groupby(unicodedata.normalize("NFKC", text), _kind):
        part = "".join(group)
        if kind in ("unspaced", "emoji"):
            yield from ((kind, character) for character in part)
        elif kind and part.isascii():
            yield "ascii", part
        elif kind and unicodedata.name(part[0], "").startswith("LATIN"):
            yield "accented", part
        else:
            yield kind, part


@functools.cache
def _kind(character: str) -> str:
    name, category = unicodedata.name(character, ""), unicodedata.category(character)
    # The last range also holds emoji that are newer than Python's tables.
    if "\u2190" <= character <= "\u2bff" or "\U0001f000" <= character <= "\U0001faff":
        return "emoji"
    is_letter = category[0] in "LM" or (category == "Nd" and not character.isascii())
    if not is_letter or name.startswith(("VARIATION", "COMBINING ENCLOSING")):
        return ""
    return "unspaced" if name.startswith(_UNSPACED) else "spaced"


def _stand_in(word: str) -> str:
    word = word.replace("İ", "i").casefold()
    if word.isascii():  # such as "Straße", which is "STRASSE" in capitals
        return word
    return hashlib.blake2s(word.encode(), digest_size=6).hexdigest().translate(_LETTERS)
