"""Cuts a written sentence down. A small model names the subject and the action first, and
invents the more the longer it goes on."""

import re

from aiem_jax.phrases import grammar, words

_PICTURE = (
    r"(?:the|this|these|an?) (?:\S+ )?(?:image|picture|photo|video|frame|scene|camera|view)s?"
)
_SHOWS = r"(?:(?:show|depict|feature|capture)s?|of)"
_SEEING = r"(?:there (?:is|are)|(?:we|i|you) (?:can )?see)"
_LEAD_IN = re.compile(rf"^((in {_PICTURE},?|{_PICTURE} {_SHOWS}|{_SEEING}) )+", re.I)
_SEEN = re.compile(r"\b(is|are) seen (?=\w+ing\b)")
_CLOTHES = re.compile(r"^((?:\S+ ){0,4}?\w+),? (?:in|wearing) [^,]*?,? (is|are) (?=\w+ing\b)")
_ASIDE = re.compile(
    r",? (while|as|possibly|likely|perhaps|where|which|wearing|surrounded|accompanied)\b"
    r"|, (with|and|including|some|each|one|then)\b|[;:(\"]"
)
_OPENS_A_PART = words.PREPOSITIONS - words.PARTICLES - {"of", "to"}
_CANNOT_END = (
    words.BE | words.DETERMINERS | words.PREPOSITIONS - words.PARTICLES | words.LINKS
) | {"filled", "looking", "passing", "pointing", "placed", "putting"}


def main_clause(sentence: str, finished: bool = True) -> str:
    """Its shortest beginning that is a sentence of some action, or "".

    `finished` is false if the writer was cut off.
    """
    text = _SEEN.sub(r"\1 ", _LEAD_IN.sub("", re.sub(r"/\S+", "", sentence).strip()))
    clause, *asides = _ASIDE.split(_CLOTHES.sub(r"\1 \2 ", text), maxsplit=1)
    parts = (clause[:1].upper() + clause[1:]).split()
    ends = [count for count in range(1, len(parts)) if _can_end_before(parts, count)]
    if finished or asides:
        ends.append(len(parts))
    found = (" ".join(parts[:count]).rstrip(",.") for count in ends)
    return next((t for t in found if _has_action(t) and t.split()[-1] not in _CANNOT_END), "")


def _can_end_before(parts: list[str], count: int) -> bool:
    if count > 1 and parts[count - 2] in words.BE:  # "is sitting" alone says too little
        return False
    if {"putting", "placing"} & set(parts[:count]) and not words.PREPOSITIONS & set(parts[:count]):
        return False
    if parts[count - 1].endswith(","):
        return parts[count].endswith("ing")
    if parts[count] in ("carrying", "holding") and words.BE & set(parts[: count - 1]):
        return True
    if parts[count] == "and":  # but not within "black and white"
        after = "".join(parts[count + 1 : count + 2])
        return after in words.DETERMINERS or after.endswith("ing")
    return parts[count] in _OPENS_A_PART


def _has_action(sentence: str) -> bool:
    """As "a room with a door" has not."""
    tokens = grammar.split(sentence)
    return bool(words.BE.intersection(tokens)) or any(
        verb.form in ("s", "base") or (verb.form == "ing" and _is_subject(tokens[: verb.position]))
        for verb in grammar.find_verbs(tokens)
    )


def _is_subject(tokens: list[str]) -> bool:
    """Of the gerund that follows. "A bustling" is none, nor "a street with a man"."""
    return bool(tokens) and "with" not in tokens and not tokens[-1].endswith("ing")
