"""Concepts: the frequent nouns and verbs of the training captions (section 3.1)."""

from collections import Counter
from collections.abc import Iterable

from aiem_jax.phrases import grammar, words


def concepts_in(sentence: str) -> set[str]:
    """Its verbs in their base form, and its nouns in the singular."""
    tokens = grammar.split(sentence)
    verbs = {verb.position: verb.base for verb in grammar.find_verbs(tokens)}
    nouns = {
        grammar.singular(word.removesuffix("'s"))
        for position, word in enumerate(tokens)
        if position not in verbs
        and grammar.is_content(word)
        and word not in words.ADJECTIVES
        and grammar.form_of(word) != "past"
    }
    return nouns | (set(verbs.values()) - words.LIGHT_VERBS)


def frequent_concepts(sentences: Iterable[str], count: int) -> tuple[str, ...]:
    """The commonest first, and ties in alphabetical order."""
    counts = Counter(concept for sentence in sentences for concept in concepts_in(sentence))
    return tuple(sorted(counts, key=lambda concept: (-counts[concept], concept))[:count])
