"""Words clips with a small model on this machine, which sees each as a short video."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
from scipy.special import expit

from aiem_jax.decode.local_writer import LocalWriter
from aiem_jax.decode.writer import Question, Sentence
from aiem_jax.events import Event
from aiem_jax.phrases import grammar, words
from aiem_jax.zero_shot.clips import Clip

# "What happens?" gets clothes and postures. The forced "A" keeps out "The video shows".
ACTION = Question("What is the main action in this video? Answer in one short sentence.", "A", 28)
SCREEN = Question("What does this slide or screen show? Answer in one short sentence.", "", 28)
ANYONE = "Is there a person in this video?"
MOST_LETTERS = 300  # of a clip's speech

# A sentence's log-odds of being true add up a prior, the log-probability of its least likely word,
# and for an action the writer's own check. This was set on 80 model-labelled spans.
ACTION_PRIOR, SCREEN_PRIOR = 0.2, 4.0
SURE_ENOUGH = 0.75  # a sentence with a lower score gives way to a shorter and surer one
CUT_COST = 0.4  # for each detail that is dropped, since the best of several tries looks too sure
LEAST_ANYONE = 1.7  # the writer leans to "Yes", and gives an empty room about 1

_PEOPLE = words.PEOPLE - {"cat", "dog"} | {"people", "someone", "worker", "officer", "hand"}
_NEXT_CLAUSE = re.compile(r",? (and then|then|possibly|likely)\b|(,| and) \w+ing\b")
_POSTURE = re.compile(r"\b(sitting|sits|standing|stands|lying|lies)\b")
_ACTION = re.compile(r" (is|are) (?!sitting|standing|lying|looking|holding)\w+ing\b")
_DETAIL = re.compile(r" (in|on|at|with|from|into|onto|towards|through|next to|while) (?=\w+ )")


class LocalWording:
    def __init__(self, writer: LocalWriter, prompt: str | None) -> None:
        self.writer, self.prompt = writer, prompt

    def __call__(self, clips: Iterable[Clip | None], urgent: bool) -> Iterator[Event | None]:
        """One at a time, however `urgent` it is. None is a gap, or an answer that is no use."""
        return (clip and self._event(clip) for clip in clips)

    def _event(self, clip: Clip) -> Event | None:
        question = self._question(clip)
        sight = self.writer.look(np.array(clip.pictures), [question], clip.end - clip.start)
        answer = sight.answer(question)
        text = shortened(answer) if clip.kind == "action" else answer.text
        if len(text.split()) < 2:
            return None
        if clip.kind != "action":
            score = expit(SCREEN_PRIOR + min(answer.word_log_probs, default=0))
            return Event(clip.start, clip.end, f"{text}.", float(score))
        sentences = with_less_detail(text)
        *checks, anyone = sight.odds([*map(check_of, sentences), ANYONE])
        # Asked for an action, a writer puts a person in an empty scene.
        if anyone < LEAST_ANYONE and names_a_person(text):
            return None
        events = []
        for cuts, (sentence, check) in enumerate(zip(sentences, checks, strict=True)):
            least = min(answer.word_log_probs[: len(sentence.split())], default=0)
            score = float(expit(ACTION_PRIOR + least + check - cuts * CUT_COST))
            events.append(Event(clip.start, clip.end, f"{sentence}.", score))
        return max(events, key=lambda event: min(event.score, SURE_ENOUGH))

    def _question(self, clip: Clip) -> Question:
        question = ACTION if clip.kind == "action" else SCREEN
        speech = f'Someone says: "{clip.speech[:MOST_LETTERS]}"\n' if clip.speech else ""
        prompt = f"Look for this: {self.prompt}\n" if self.prompt else ""
        return question._replace(text=speech + prompt + question.text)


def shortened(answer: Sentence) -> str:
    """Up to the end of its first action, since a small writer tends to invent a second one."""
    text = re.sub(r"\b(is|are) seen ", r"\1 ", answer.text)
    for clause in _NEXT_CLAUSE.finditer(text):
        first = text[: clause.start()]
        has_verb = words.BE.intersection(first.split())
        if clause[1] or (has_verb and not _POSTURE.search(first)):
            return first
    # One that was cut off loses its last part.
    return text if answer.finished else re.sub(r"(.*)(,| and| with| in| on) .*", r"\1", text)


def with_less_detail(sentence: str) -> list[str]:
    """It, and then its beginnings that still name an action, from the longest to the shortest."""
    beginnings = [sentence[: detail.start()] for detail in _DETAIL.finditer(sentence)]
    return [sentence, *(text for text in reversed(beginnings) if _ACTION.search(text))]


def check_of(sentence: str) -> str:
    """A question such as "Does this show a man eating?", to which the writer says yes or no."""
    return f"Does this show {sentence[0].lower()}{re.sub(' (is|are) ', ' ', sentence[1:])}?"


def names_a_person(text: str) -> bool:
    return any(grammar.singular(word) in _PEOPLE for word in grammar.split(text))
