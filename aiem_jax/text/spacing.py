"""Puts spaces where English has them, for a tokenizer that keeps none.

CLIP's makes a word of each digit, each contraction and each run of marks, so "350" and "3 5 0" have
the same tokens. These rules choose the likelier text. Two numbers in a row must never become one,
so a bar is put between them before they are encoded.
"""

import re

_RULES = [
    (r"(?<=\d) (?=\d)", ""),  # 350
    (r"(?<=\d) ([./:]) (?=\d)", r"\1"),  # 1.5, 1/2, 10:30
    (r"(?<=\d) , (?=\d{3}\b)", ","),  # 1,000
    (r"(?<![\d/])(\d+)(1/[2348]|2/3|3/[48])(?![\d/])", r"\1 \2"),  # 2 1/2
    (r"(?<=\d) (st|nd|rd|th|s)\b", r"\1"),  # 3rd, 1980s
    (r"(?<=\w) ('(?:s|t|re|ve|m|ll|d))\b", r"\1"),  # doesn't
    (r"\b([od]) ' (?=\w)", r"\1'"),  # o'clock
    (r"(?<=\w) ’ (s|t|re|ve|m|ll|d)\b", r"’\1"),  # noqa: RUF001
    (r"(?<!\S)([\"']) (.+?) \1(?!\w)", r"\1\2\1"),  # "stop"
    (r"(?<=s) '(?!\w)", "'"),  # the dogs' bowl
    (r"(?<=\w) ([-/]) (?=\w)", r"\1"),  # t-shirt, and/or
    (r" (?=[,.!?;:%°)\]])", ""),
    (r"(?<=[(\[$£€#]) ", ""),
    (r"(?<=\d°) (?=[cf]\b)", ""),  # 350°f
    (r"(\d[.,:]?) \| (?=\d)", r"\1 "),  # 2 3, from `numbers_apart`
]


def numbers_apart(text: str) -> str:
    return re.sub(r"(\d[.,:]?) (?=\d)", r"\1 | ", text)


def respaced(words: str) -> str:
    """From text with one space between any two of the tokenizer's words."""
    for pattern, replacement in _RULES:
        words = re.sub(pattern, replacement, words)
    return words
