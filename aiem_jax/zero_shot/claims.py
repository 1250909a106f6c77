"""Turns a writer's answer into a claim: who does what, and how sure the writer was."""

import math
import re
from typing import NamedTuple

from aiem_jax.decode.writer import Sentence
from aiem_jax.phrases import grammar, words
from aiem_jax.zero_shot.trimming import main_clause

LIKELY = math.log(0.5)  # below this, "a woman" is "a person" and "a wet road" is "a road"
USUAL_WORD = -1.0  # stands in for the log-probabilities that a server does not give
UNDER_WAY = "in progress"  # the one action that has no verb, as of a game
_PEOPLE = words.PEOPLE - {"cat", "dog"} | {"people", "someone", "worker", "officer", "hand"}
_VAGUE = {"nothing", "anything", "something", "object", "item"}


class Claim(NamedTuple):
    subject: str  # as in "A white van"
    action: str  # as in "driving down a street" or "parked"
    log_prob: float  # of the least likely word of the action that names something

    @property
    def plural(self) -> bool:
        two = re.search(r" and (an?|the|his|her) ", self.subject)
        return (
            bool(two)
            or self.head in words.PLURAL_SUBJECTS
            or grammar.singular(self.head) != self.head
        )

    @property
    def human(self) -> bool:
        return names_a_person(self.head)

    @property
    def verb(self) -> str:
        return self.action.split()[0]

    @property
    def sentence(self) -> str:
        return f"{self.subject} {'are' if self.plural else 'is'} {self.action}"

    @property
    def question(self) -> str:
        who = ("people" if self.plural else "person") if self.human else self.head
        return f"{'Are' if self.plural else 'Is'} the {who} {self.action}?"

    @property
    def head(self) -> str:
        """The subject's noun."""
        return re.split(r" (?:with|in|on|at|wearing) ", self.subject.lower())[0].split()[-1]

    @property
    def happens(self) -> bool:
        """As it does not that bottles are lined up."""
        return self.human or self.verb.endswith("ing") or self.action == UNDER_WAY

    def driving(self) -> "Claim":
        """For a vehicle that was seen to travel, which one frame cannot show."""
        return self._replace(action=re.sub(r"^parked\b", "driving", self.action))


def names_a_person(text: str) -> bool:
    return any(grammar.singular(word) in _PEOPLE for word in grammar.split(text))


def claim_of(answer: Sentence) -> Claim | None:
    """That of its main clause, if that tells of an action. "A room with a door" does not."""
    subject, action = _divided(main_clause(answer.text, answer.finished).split())
    if not (subject and action) or _VAGUE.intersection(action):
        return None
    log_probs: dict[str, float] = {}
    for word, log_prob in zip(answer.text.split(), answer.word_log_probs, strict=False):
        log_probs = dict.fromkeys(grammar.split(word), log_prob) | log_probs
    doubted = {word for word in words.ADJECTIVES if log_probs.get(word, 0) < LIKELY}
    action = _without(doubted, action)
    named = filter(grammar.is_content, grammar.split(" ".join(action)))
    least = min((log_probs.get(word, USUAL_WORD) for word in named), default=0)
    claim = Claim(" ".join(subject), " ".join(action), least)
    who = sum(log_probs.get(word.lower(), 0) for word in subject if word != "A")
    if claim.human and who < LIKELY and claim.head != "hand":
        return claim._replace(subject="People" if claim.plural else "A person")
    return claim


def _divided(parts: list[str]) -> tuple[list[str], list[str]]:
    """The subject, and the action as it follows "is"."""
    tokens = [part.lower() for part in parts]
    verbs = {verb.position: verb for verb in grammar.find_verbs(tokens)}
    for at, token in enumerate(tokens):
        if token in words.BE:
            if " ".join(tokens[at + 1 :]).startswith((UNDER_WAY, "underway")):
                return parts[:at], UNDER_WAY.split()
            acts = grammar.is_participle("".join(tokens[at + 1 : at + 2]))
            return parts[:at], parts[at + 1 :] * acts
        if at in verbs and token != "wearing":
            present = verbs[at].form in ("s", "base")
            verb = grammar.gerund(verbs[at].base) if present else token
            return parts[:at], [verb, *parts[at + 1 :]]
    return [], []


def _without(adjectives: set[str], parts: list[str]) -> list[str]:
    """Less each that stands alone between "a" or "the" and a noun."""
    kept = list(parts)
    for at in reversed(range(1, len(parts) - 1)):
        before, word, after = parts[at - 1 : at + 2]
        if word in adjectives and before in ("a", "an", "the") and grammar.is_content(after):
            article = before if before == "the" else "an" if after[0] in "aeiou" else "a"
            kept[at - 1 : at + 1] = [article]
    return kept
