"""Titles a chapter with the few of its own words that stand for it best."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from aiem_jax.backbones.towers import unit
from aiem_jax.phrases import grammar, words
from aiem_jax.zero_shot.topics import CLOSES, heading_of

Embed = Callable[[Sequence[str]], np.ndarray]  # texts -> unit rows [N, E]

MOST_WORDS, MOST_LETTERS = 4, 60
MOST_SENTENCES = 40  # of a chapter, in which its title is looked for
LONGEST_FRAMING, LARGEST_FRAMING = 45.0, 0.35  # of an intro or a conclusion: seconds, and share
# Of `signs_of_a_title`. Fitted to 72 videos of VidChapters-7M.
SIGN_WEIGHTS = np.array([2.6, 1.7, 1.1, -0.7, -0.3, 0.7, 0.6, -1.0])

_CLAUSE_END = re.compile(r'[,.;:!?()"“”]+(?:\s|$)|\s[-("“]+|[\u2014\u3001\u3002\uff0c]')
_SKIPPED = {"a", "an", "the", "your", "our", "my", "some"}  # "remove the filter" needs no "the"
_JOINERS = {"and", "of", "&"}
_SAYS_LITTLE = (
    "going need want do does did no have has had um uh say says said see like only called"
)
_EMPTY = words.CHATTER | words.VAGUE | set(_SAYS_LITTLE.split())


class Candidate(NamedTuple):
    text: str
    sentence: int  # the first of its chapter's sentences that has it


def usual_title(sentences: Sequence[str], own: np.ndarray, seconds: float, total: float) -> str:
    """A heading that is read out, "Introduction", "Conclusion" or "". `own` is a mask."""
    said = list(itertools.compress(sentences, own))
    if heading := heading_of(said[0]):
        return heading.capitalize()
    if seconds > min(LONGEST_FRAMING, LARGEST_FRAMING * total) or own.all():
        return ""
    if own[0]:
        return "Introduction"
    return "Conclusion" if own[-1] and any(map(CLOSES.search, said[:2])) else ""


def key_phrase(
    sentences: Sequence[str],
    embeddings: np.ndarray,
    own: np.ndarray,
    taken: Collection[str],
    embed: Embed,
) -> str:
    """The best phrase of the `own` sentences, and if possible one that is not `taken`."""
    found = candidates(list(itertools.compress(sentences, own))[:MOST_SENTENCES])
    titles = [text[0].upper() + text[1:MOST_LETTERS] for text, _ in found]
    merits = signs_of_a_title(found, sentences, embeddings, own, embed) @ SIGN_WEIGHTS
    return max(zip(titles, merits, strict=True), key=lambda x: (x[0] not in taken, x[1]))[0]


def candidates(sentences: Sequence[str]) -> list[Candidate]:
    """Each phrase once. If there is none, the first few words."""
    found: dict[str, Candidate] = {}
    for index, sentence in enumerate(sentences):
        clauses = [clause.split() for clause in _CLAUSE_END.split(sentence) if clause.strip()]
        for text in itertools.chain.from_iterable(map(_phrases, clauses)):
            found.setdefault(text.lower(), Candidate(text, index))
    return list(found.values()) or [Candidate(" ".join(sentences[0].split()[:MOST_WORDS]), 0)]


def _phrases(clause: list[str]) -> Iterator[str]:
    """Runs of content words that end in a noun, such as "cabin filter" or "remove old filter"."""
    for first, word in enumerate(clause):
        if not _is_content(word):
            continue
        kept: list[str] = []
        for at in range(first, len(clause)):
            word = clause[at]
            if word.lower() in _SKIPPED and (len(kept) == 1 or kept[-1] in _JOINERS):
                continue
            if len(kept) == MOST_WORDS or not (_is_content(word) or word in _JOINERS):
                break
            kept.append(word)
            after = "".join(clause[at + 1 : at + 2])
            goes_on = _is_content(after) and grammar.form_of(after) not in ("s", "past", "ing")
            is_verb = after in _SKIPPED
            if _is_content(word) and not (word in words.ADJECTIVES or goes_on or is_verb):
                yield " ".join(kept)


def _is_content(word: str) -> bool:
    lower = word.lower().replace("\u2019", "'")
    if re.search(r"'(s|re|m|ll|ve|d|t)$", lower) and not grammar.is_content(lower.split("'")[0]):
        return False
    return (grammar.is_content(lower) or lower[:1].isdigit()) and not (
        lower in _EMPTY or lower.endswith("n't")
    )


def signs_of_a_title(
    found: Sequence[Candidate],
    sentences: Sequence[str],
    embeddings: np.ndarray,
    own: np.ndarray,
    embed: Embed,
) -> np.ndarray:
    """[candidates, signs], in the order of `SIGN_WEIGHTS`."""
    counts = Counter(grammar.split(" ".join(itertools.compress(sentences, own))))
    rows = []
    for text, sentence in found:
        tokens = grammar.split(text) or [text]
        often = np.mean([np.log1p(counts[token]) for token in tokens])
        is_name = text.split()[-1][0].isupper()
        is_clause = any(grammar.form_of(token) in ("s", "past") for token in tokens[:-1])
        rows.append([np.log1p(sentence), len(tokens) == 1, often, is_name, is_clause])
    said = embeddings[own]
    # A title should be near its chapter, its first sentence, and the subject of the whole talk.
    contexts = unit(np.array([said.sum(0), said[0], embeddings[~own].sum(0)]))
    return np.column_stack([embed([text for text, _ in found]) @ contexts.T, rows])
