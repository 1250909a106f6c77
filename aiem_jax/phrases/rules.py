"""Writes action phrases, '<verb>ing <singular object>', from a sentence with no model."""

import itertools
from collections import Counter

from aiem_jax.phrases import grammar, words
from aiem_jax.phrases.grammar import Verb, is_adverb, is_content, singular

_MOST_TOKENS = 400  # the longest ActivityNet caption has 82 words
_TOPIC_WORDS = 4
_NO_TOPICS = words.CHATTER | words.ADJECTIVES | words.VAGUE | words.AMOUNTS
_ACTIONS = words.VERBS - words.CHATTER
# With no object these say nothing.
_NEED_OBJECT = frozenset(
    {"add", "come", "do", "get", "give", "go", "hold", "look", "make", "place", "put", "show"}
    | {"take", "use", "set", "bring", "apply", "remove", "grab", "lay"}
)


def action_phrases(sentence: str) -> list[str]:
    """One phrase for each action and object. With no known verb, the first few content words."""
    tokens = grammar.split(sentence)[:_MOST_TOKENS]
    return _verb_phrases(tokens) or _topic(tokens)


def main_phrases(subtitles: str) -> list[str]:
    """The one action of a video's speech: the verb and noun that it dwells on, if there is any.

    Subtitles have no punctuation, and often no small words either, so they are not parsed.
    """
    tokens = [word for word in grammar.split(subtitles) if word not in words.DETERMINERS]
    mentions = Counter(grammar.base_of(word) or singular(word) for word in tokens)
    scores: Counter[str] = Counter()
    for word, after in itertools.pairwise(tokens):
        verb, noun = grammar.base_of(word), singular(after)
        if mentions[noun] < 3:
            continue
        if verb not in _ACTIONS or grammar.form_of(word) not in ("base", "ing"):
            continue
        if is_content(after) and not grammar.form_of(after) and noun not in _NO_TOPICS:
            scores[f"{grammar.gerund(verb)} {noun}"] += min(mentions[verb], 3) * mentions[noun]
    return [phrase for phrase, _ in scores.most_common(1)]


def _topic(tokens: list[str]) -> list[str]:
    """'man on stage', from 'A man is seen on a stage under bright lights'."""
    verbs = {verb.position for verb in grammar.find_verbs(tokens)}
    kept: list[str] = []
    for position, word in enumerate(tokens):
        content = sum(map(is_content, kept))
        joins = word in words.PREPOSITIONS and word != "of"
        if content == _TOPIC_WORDS or (content > 1 and (joins or word in words.LINKS)):
            break
        if joins and kept:
            kept = [*filter(is_content, kept), word]
        elif is_content(word) and position not in verbs:
            kept.append(word)
    while kept and not is_content(kept[-1]):
        kept.pop()
    kept = kept or [word for word in tokens if word != ","][:_TOPIC_WORDS]
    return [" ".join(kept)] if kept else []


def _verb_phrases(tokens: list[str]) -> list[str]:
    verbs = grammar.find_verbs(tokens)
    ends = [verb.position for verb in verbs[1:]] + [len(tokens)]
    clauses = [tokens[verb.position + 1 : end] for verb, end in zip(verbs, ends, strict=False)]
    phrases: list[str] = []
    earlier: list[str] = []  # what "it" and "them" stand for
    for index, verb in enumerate(verbs):
        if verb.base in words.LIGHT_VERBS or (verb.passive and verb.base in ("show", "display")):
            continue
        clause = clauses[index]
        if clause == ["and"] and index + 1 < len(verbs) and verb.base in words.TRANSITIVE_PAIRS:
            clause = clauses[index + 1]  # "peel and chop the onion"
        elif clause[:1] == ["to"] and all(map(is_adverb, clause[1:])) and index + 1 < len(verbs):
            continue  # "prepares to jump"
        if verb.passive:
            targets = _subject(tokens[: verb.position])
        else:
            targets = _targets(verb, clause, earlier)
        if targets and not targets[0].startswith(tuple(f"{p} " for p in words.PREPOSITIONS)):
            earlier = targets[:1]
        action = verb.base if verb.base == tokens[verb.position] and verb.form == "ing" else ""
        action = action or grammar.gerund(verb.base)
        if targets or verb.base not in _NEED_OBJECT:
            phrases += [f"{action} {target}" for target in targets] or [action]
    return list(dict.fromkeys(phrases))


def _subject(tokens: list[str]) -> list[str]:
    """What a passive verb acts on: the first noun of its clause."""
    start = max(
        (at + 1 for at, word in enumerate(tokens) if word in words.LINKS - {"then"}), default=0
    )
    return _nouns(tokens[start:])[0][:1]


def _targets(verb: Verb, clause: list[str], earlier: list[str]) -> list[str]:
    """What follows the verb in its phrases: 'onion', 'up ball' or 'on floor'."""
    clause = [word for word in clause if word in ("away", "next") or not is_adverb(word)]
    if clause[:1] in (["it"], ["them"]):
        particle = [word for word in clause[1:2] if word in words.PARTICLES]
        return [" ".join([*particle, noun]) for noun in earlier]
    lead: list[str] = []
    while clause and (clause[0] in words.PREPOSITIONS or (clause[0] in ("away", "and") and lead)):
        lead, clause = [*lead, clause[0]], clause[1:]
    if "and" in lead:  # "up and down the stairs"
        return []
    if lead == ["into"] and earlier and verb.base in words.TRANSITIVE_PAIRS:
        return earlier  # "peel a carrot and chop into pieces"
    if lead[-2:] == ["next", "to"]:
        lead = ["next to"]
    elif lead == ["in"] and clause[:2] == ["front", "of"]:
        lead, clause = ["in front of"], clause[2:]
    nouns, rest = _nouns(clause)
    if not nouns:
        return [word for word in lead[:1] if word in words.PARTICLES]
    if lead[-1:] == ["of"]:
        lead = lead[-2:]
    elif len(lead) > 1:
        lead = lead[:1] + lead[-1:] if lead[0] in words.PARTICLES else lead[-1:]
    if not lead and rest[:1] and rest[0] in words.PARTICLES and not _nouns(rest[1:])[0]:
        lead = rest[:1]  # "picks the ball up"
    while rest[:1] in (["and"], [","]) and nouns[-1].split()[-1] in words.FOODS | words.FOOD_FORMS:
        more, rest = _nouns(rest[1:])
        nouns += [noun for noun in more if noun.split()[-1] in words.FOODS | words.FOOD_FORMS]
    return [" ".join([*lead, noun]) for noun in nouns]


def _nouns(tokens: list[str]) -> tuple[list[str], list[str]]:
    """The things that these words begin by naming, and the words that are left."""
    nouns: list[str] = []
    name: list[str] = []
    position = 0
    for position, word in enumerate([*tokens, ""]):
        after = tokens[position + 1] if position + 1 < len(tokens) else ""
        before = tokens[position - 1] if position else ""
        head = singular(word)
        counted = word in words.DETERMINERS or word[:1].isnumeric()
        if word.endswith("'s") or (
            head in words.AMOUNTS and (after == "of" or before[:1].isnumeric() or head == "couple")
        ):
            name = []
        elif not name and (counted or (word == "of" and position and not nouns)):
            continue
        elif word == "and" and before in words.ADJECTIVES and after in words.ADJECTIVES:
            name = []
        elif not is_content(word) or (
            name and singular(before) != before and grammar.form_of(word)
        ):
            break
        else:
            name.append(word)
            ends_item = head in words.FOODS or (head != word and after in words.FOODS)
            if ends_item and singular(after) not in words.FOOD_FORMS and is_content(after):
                nouns, name = nouns + _shorten(name), []
    return nouns + _shorten(name), tokens[position:]


def _shorten(name: list[str]) -> list[str]:
    """At most the last two words, singular, with no adjective."""
    while name and grammar.is_participle(name[-1]) and len(name) > name[-1].endswith("ing"):
        name = name[:-1]  # "the glass placed there", but not "the filling"
    if not name or singular(name[-1]) in words.VAGUE or name[-1] in words.ADJECTIVES - {"orange"}:
        return []
    kinds = [
        word
        for word in name[-2:-1]
        if word not in words.ADJECTIVES and (word[-3:] == "ing" or not grammar.is_participle(word))
    ]
    return [" ".join([*kinds, singular(name[-1])])]
