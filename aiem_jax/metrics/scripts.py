"""Lets the evaluators' measures, which read only ASCII, compare words of other scripts."""

import functools
import hashlib
import itertools
import re
import unicodedata

# These put no spaces between words, so each character counts as one.
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")
_LETTERS = str.maketrans("0123456789abcdef", "bcdfghjklmnpqrtv")  # no vowels, so no stems


def in_ascii(sentence: str) -> str:
    """With a made-up ASCII word for each word of another script, the same wherever it comes.

    A sentence whose words are mostly Latin is left alone, and scored as the evaluators score it.
    """
    if sentence.isascii():
        return sentence
    parts, others = [], 0.0
    for kind, group in itertools.groupby(unicodedata.normalize("NFKC", sentence), _kind):
        text = "".join(group)
        words = {"spaced": [text], "unspaced": list(text)}.get(kind, [])
        others += len(words) / (2 if kind == "unspaced" else 1)  # about two characters a word
        parts.append(f" {' '.join(map(_stand_in, words))} " if words else text)
    latin = len(re.findall("[A-Za-z]+", sentence))
    return "".join(parts) if others and others >= latin else sentence


@functools.cache
def _kind(character: str) -> str:
    name = unicodedata.name(character, "")
    is_letter = unicodedata.category(character)[0] in "LM" or (
        character.isdecimal() and not character.isascii()
    )
    if not is_letter or name.startswith(("LATIN", "VARIATION", "MODIFIER", "COMBINING")):
        return ""
    return "unspaced" if name.startswith(_UNSPACED) else "spaced"


def _stand_in(word: str) -> str:
    return hashlib.blake2s(word.casefold().encode(), digest_size=6).hexdigest().translate(_LETTERS)
