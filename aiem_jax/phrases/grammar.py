"""Just enough English to find the verbs of a caption: word forms, and a left-to-right tagger."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Literal

from aiem_jax.phrases import words

Form = Literal["base", "s", "past", "ing"]

_SINGULAR = dict(pair.split(":") for pair in words.IRREGULAR_PLURALS)
_SUBJECTS = words.SINGULAR_SUBJECTS | words.PLURAL_SUBJECTS
_OBJECT_OPENERS = words.DETERMINERS | {"it", "them", "him", "everything"}
_FUNCTION_WORDS = (
    words.BE | words.MODALS | words.PRONOUNS | words.DETERMINERS | words.PREPOSITIONS | words.LINKS
)
_CONTRACTION = re.compile(r"\b(he|she|it|that|there|who|they|we|you|i)'(s|re|m|ll)\b")


@dataclass(frozen=True)
class Verb:
    position: int
    base: str
    form: Form
    passive: bool = False


def split(sentence: str) -> list[str]:
    """Lower-case words and numbers, with a comma for each mark that ends a clause."""
    text = unicodedata.normalize("NFC", sentence).lower().replace("\u2019", "'")
    text = _CONTRACTION.sub(lambda match: match[1] + (" will" if match[2] == "ll" else " is"), text)
    text = re.sub(r"saut\u00e9", "saute", text).replace("&", " and ")
    # By category, because a regular expression's \w cuts words at Indic and Thai vowel signs.
    spaced = "".join(
        c if c in "'-" or unicodedata.category(c)[0] in "LMN" else " , " if c in ",.;:!?()" else " "
        for c in text
    )
    return [word for piece in spaced.split() if (word := piece.strip("'-"))]


def _stem(base: str) -> str:
    """The verb as it stands before -ing and -ed."""
    if re.fullmatch(r"(?:un)?(?:s?qu|[^aeiou]*)[aeiou][^aeiouwxy]|begin|transfer", base):
        return base + base[-1]
    return base[:-1] if re.search(r"[^eoy]e$", base) and base != "saute" else base


def gerund(base: str) -> str:
    return base[:-2] + "ying" if base.endswith("ie") else _stem(base) + "ing"


def singular(noun: str) -> str:
    if noun in _SINGULAR:
        return _SINGULAR[noun]
    if noun in words.SAME_IN_SINGULAR or len(noun) < 4 or noun.endswith(("ss", "us", "is", "'s")):
        return noun
    if noun.endswith("ies") and len(noun) > 4:
        return noun[:-3] + "y"
    return noun[:-2] if noun.endswith(("ches", "shes", "sses", "xes")) else noun.removesuffix("s")


def _verb_forms() -> dict[str, tuple[str, Form]]:
    forms: dict[str, tuple[str, Form]] = {"has": ("have", "s")}
    for past, base in (pair.split(":") for pair in words.IRREGULAR_PAST):
        forms[past] = base, "past"
    for base in sorted(words.VERBS | words.NOUN_VERBS | words.LIGHT_VERBS):
        y_changes = re.search(r"[^aeiou]y$", base)
        hisses = re.search(r"(s|x|z|ch|sh|[^o]o)$", base)
        forms[base[:-1] + "ies" if y_changes else base + ("es" if hisses else "s")] = base, "s"
        forms[(base[:-1] + "i" if y_changes else _stem(base)).rstrip("e") + "ed"] = base, "past"
        forms[gerund(base)] = base, "ing"
        forms[base] = base, "base"
    return forms


_FORMS = _verb_forms()


def form_of(word: str) -> Form | None:
    return _FORMS[word][1] if word in _FORMS else None


def base_of(word: str) -> str:
    """The verb that this is a form of, or ""."""
    return _FORMS[word][0] if word in _FORMS else ""


def is_participle(word: str) -> bool:
    if word.endswith("ing"):
        return word not in words.ING_NOUNS and form_of(word) in ("ing", None)
    return form_of(word) == "past" or bool(re.search(r"\w{3}[^e]ed$", word))


def is_adverb(word: str) -> bool:
    return word in words.ADVERBS or (word.endswith("ly") and word not in words.LY_NOUNS)


def is_content(word: str) -> bool:
    """Whether the word can be part of a noun's name."""
    return word[:1].isalpha() and word not in _FUNCTION_WORDS and not is_adverb(word)


def find_verbs(tokens: list[str]) -> list[Verb]:
    """The words that are verbs here. A gerund that is in no list has itself as its base."""
    verbs: list[Verb] = []
    before = ""  # the previous word, adverbs aside
    wants_verb = True  # this clause has had no finite verb yet
    for position, word in enumerate(tokens):
        after = tokens[position + 1] if position + 1 < len(tokens) else ""
        if is_adverb(word) or (word == "deep" and form_of(after)):
            continue
        base, form = _FORMS.get(word) or _guess(word, before, after)
        last = verbs[-1] if verbs else None
        follows_verb = last is not None and tokens[last.position] == before
        commands = bool(verbs) and verbs[0].form == "base" and _opens(tokens, verbs[0].position)
        if form == "ing":
            found = _is_gerund(word, before, after, last if follows_verb else None, commands)
        elif form == "base" and commands and tokens[position - 1] in ("also", "now", "finally"):
            found = True
        elif form == "base":
            found = _is_plain_verb(word, before, after, last, wants_verb, commands)
        elif form == "s":
            found = not commands and _is_present_verb(base, before, after, last, wants_verb)
        else:
            found = form == "past" and _is_past_verb(word, before, after, wants_verb, commands)
        if form and found:
            passive = form in ("past", "base") and before in words.BE
            verbs.append(Verb(position, base, form, passive))
        if word in words.BE or (found and form != "ing"):
            wants_verb = False
        elif word in words.LINKS:
            wants_verb = True
        before = word
    return verbs


def _guess(word: str, before: str, after: str) -> tuple[str, Form | None]:
    """The base and form of a verb that is in no list, where its place leaves little doubt."""
    if re.search(r"\w{4}ing$", word):
        return word, "ing"
    doer = before in ("he", "she") or (before in words.PEOPLE and after in _OBJECT_OPENERS)
    if doer and is_content(word) and singular(word) != word:
        return singular(word), "s"
    return word, None


def _opens(tokens: list[str], position: int) -> bool:
    return not any(is_content(word) or word in _SUBJECTS for word in tokens[:position][-6:])


def _is_finite(word: str) -> bool:
    """Whether this is surely a sentence's verb, which makes the word before it a noun."""
    if word in words.BE or word in words.MODALS:
        return True
    return form_of(word) == "s" and _FORMS[word][0] in words.LIGHT_VERBS | {"go", "come", "sit"}


def _is_gerund(word: str, before: str, after: str, verb: Verb | None, commands: bool) -> bool:
    if word in words.ING_NOUNS:
        return (not before or before in words.BE) and form_of(word) == "ing"
    if before in words.BE:
        return True
    if before in words.DETERMINERS - {"her", "both", "all", "one", "another"}:
        return False
    if before in words.ADJECTIVES or before.endswith("'s") or before in ("with", "in", "to", "at"):
        return after in _OBJECT_OPENERS
    if commands:
        return before in ("by", "while", "keep", "start", "continue", "before", "after")
    if verb:  # "stands holding a cup", but not "adds boiling water"
        return verb.base in words.LIGHT_VERBS | {"stand", "sit", "go", "show"} or not is_content(
            after
        )
    return not before or singular(after) not in words.ING_COMPOUNDS


def _is_plain_verb(
    word: str, before: str, after: str, last: Verb | None, wants_verb: bool, commands: bool
) -> bool:
    nounlike = word in words.NOUN_VERBS
    takes_object = after in _OBJECT_OPENERS
    if after == "of" or _is_finite(after):
        return False
    if not before:
        return not (nounlike and (not after or form_of(after) == "ing"))
    if before in words.MODALS or before in words.PLURAL_SUBJECTS - {"all", "both"}:
        return True
    if before in words.BE:
        return word in ("cut", "put", "hit", "spread")
    if before in words.DETERMINERS or before in words.PREPOSITIONS - {"to"}:
        return before in ("all", "both") and not nounlike
    if before == "to" or before in words.LINKS:
        if takes_object or not nounlike:
            return takes_object or not (word in words.ADJECTIVES and is_content(after))
        return commands and before != "to" and after in ("with", "for", "until")
    if commands or before in ("it", "them"):  # recipes run on: "peel the onion chop it"
        return takes_object and word not in words.FOODS and (not nounlike or word == "heat")
    if last and last.base in ("see", "help", "watch", "let") and not nounlike:
        return is_content(before) and before not in words.ADJECTIVES and bool(after)
    if before in ("he", "she") or (before in words.PEOPLE and wants_verb and not nounlike):
        return True
    plural = singular(before) != before
    return wants_verb and is_content(before) and (plural or (takes_object and not nounlike))


def _is_present_verb(
    base: str, before: str, after: str, last: Verb | None, wants_verb: bool
) -> bool:
    if after == "of" or _is_finite(after):
        return False
    if before in words.SINGULAR_SUBJECTS:
        return True
    if not before or before in words.LINKS:
        sure = base not in words.NOUN_VERBS or after in _OBJECT_OPENERS or after in words.PARTICLES
        return sure and (bool(before) or bool(after))
    if before in words.ADJECTIVES or before.endswith("'s"):  # "a man in red jumps over it"
        return wants_verb and base not in words.NOUN_VERBS and not is_content(after) and bool(after)
    if last and last.form == "ing" and gerund(last.base) == before:  # "a man doing flips"
        return False
    return wants_verb and is_content(before) and (bool(after) or base not in words.NOUN_VERBS)


def _is_past_verb(word: str, before: str, after: str, wants_verb: bool, commands: bool) -> bool:
    if commands or word in words.STATES:
        return False
    if before in words.BE or before in _SUBJECTS - words.DETERMINERS:
        return True
    if before in words.LINKS:
        return after in _OBJECT_OPENERS
    opens_object = after in _OBJECT_OPENERS or after in words.PREPOSITIONS - {"by", "with"}
    return wants_verb and is_content(before) and opens_object
