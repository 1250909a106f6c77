"""Turns a writer's answer into a claim: who does what, and how sure the writer was."""

import math
import re
from typing import NamedTuple

from aiem_jax.decode.writer import Sentence
from aiem_jax.phrases import grammar, words
from aiem_jax.systems.zero_shot.trimming import main_clause

SURE_SUBJECT = math.log(0.5)  # below this, "a woman" is "a person" and "three people" are "people"
USUAL_WORD = -1.0  # stands in for the log-probabilities that a server does not give
_ONE = {"person", "man", "woman", "boy", "girl", "child", "someone", "worker", "hand"}
_MANY = {"people", "men", "women", "boys", "girls", "children", "workers", "officers"}
_VAGUE = {"nothing", "anything", "something", "object", "item"}


class Claim(NamedTuple):
    subject: str  # as in "A white van"
    action: str  # as in "driving down a street" or "parked"
    log_prob: float  # of the least likely word of the action that names something

    @property
    def plural(self) -> bool:
        return (
            bool(re.search(r" and (an?|the|his|her) ", self.subject))
            or self.head in _MANY
            or grammar.singular(self.head) != self.head
        )

    @property
    def human(self) -> bool:
        return self.head in _ONE | _MANY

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
        return self.human or (self.verb.endswith("ing") and self.verb != "being")

    def driving(self) -> "Claim":
        """For a vehicle that was seen to travel, which one frame cannot show."""
        return self._replace(action=re.sub(r"^parked\b", "driving", self.action))


def names_a_person(text: str) -> bool:
    return bool((_ONE | _MANY).intersection(grammar.split(text)))


def claim_of(answer: Sentence) -> Claim | None:
    """That of its main clause, if that tells of an action. "A room with a door" does not."""
    subject, action = _divided(main_clause(answer.text, answer.finished).split())
    if not (subject and action) or _VAGUE.intersection(action):
        return None
    written = grammar.split(answer.text.replace("/", "-").replace(",", ""))
    log_probs = dict(reversed(list(zip(written, answer.word_log_probs, strict=False))))
    named = filter(grammar.is_content, grammar.split(" ".join(action)))
    least = min((log_probs.get(word, USUAL_WORD) for word in named), default=0)
    claim = Claim(" ".join(subject), " ".join(action), least)
    who = sum(log_probs.get(word.lower(), 0) for word in subject if word != "A")
    if claim.human and who < SURE_SUBJECT and claim.head != "hand":
        return claim._replace(subject="People" if claim.plural else "A person")
    return claim


def _divided(parts: list[str]) -> tuple[list[str], list[str]]:
    """The subject, and the action as it follows "is"."""
    tokens = [part.lower() for part in parts]
    verbs = {verb.position: verb for verb in grammar.find_verbs(tokens)}
    for at, token in enumerate(tokens):
        if token in words.BE:
            acts = grammar.is_participle("".join(tokens[at + 1 : at + 2]))
            return parts[:at], parts[at + 1 :] * acts
        if at in verbs and token != "wearing":
            present = verbs[at].form in ("s", "base")
            return parts[:at], [
                grammar.gerund(verbs[at].base) if present else token,
                *parts[at + 1 :],
            ]
    return [], []
