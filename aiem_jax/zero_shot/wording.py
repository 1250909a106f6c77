"""Words a span: a writer makes claims about its best frame, and the best supported one is kept."""

from collections.abc import Iterator

import numpy as np

from aiem_jax.decode.writer import Question, Sight, Writer, squashed
from aiem_jax.events import Event
from aiem_jax.zero_shot.claims import Claim, claim_of, names_a_person
from aiem_jax.zero_shot.looks import PLENTY_MOVING
from aiem_jax.zero_shot.matching import Matcher
from aiem_jax.zero_shot.movers import close_up, movers
from aiem_jax.zero_shot.spans import Span
from aiem_jax.zero_shot.weighing import GOING, Evidence, choose

# The first seldom invents and often names no action. The second always names one.
DESCRIBE = Question("Describe this image in one short sentence.", max_tokens=17)
WHAT_HAPPENS = Question("What is happening? Answer in a few words.", max_tokens=13)
WHAT_IS_HELD = Question("What is the person holding, if anything?", "The person is holding", 6)
ANYONE = "Is there a person in this image?"
MOVING_WEIGHT = 0.03  # of the logarithm of a frame's moving share, beside a cosine
MOST_APART = 3  # things that cross the picture in one span and are each worded


class Describer:
    def __init__(self, matcher: Matcher, writer: Writer) -> None:
        self.matcher, self.writer = matcher, writer

    def __call__(self, span: Span) -> list[Event]:
        """One event at most, or one for each of a few things that cross the picture."""
        found = movers({time: mask for look in span.looks for time, mask in look.masks.items()})
        crossing = [mover for mover in found if mover.crosses]
        if not 1 < len(crossing) <= MOST_APART:
            travels = any(mover.travels for mover in found)
            return list(
                self._event(span.start, span.end, best_picture(span), span.embedding, travels)
            )
        events: list[Event] = []
        for mover in crossing:
            picture = close_up(mover, span.looks)
            embedding = self.matcher.embed_picture(picture)
            events += self._event(mover.start, mover.end, picture, embedding, travels=True)
        return events

    def _event(
        self, start: float, end: float, picture: np.ndarray, embedding: np.ndarray, travels: bool
    ) -> Iterator[Event]:
        frames = squashed(picture, self.writer.image_size)[None]
        sight = self.writer.look(frames, [DESCRIBE, WHAT_HAPPENS, WHAT_IS_HELD])
        if odds := confirmed(sight, travels):
            claims = [claim.driving() for claim in odds]
            cosines = self.matcher.embed_sentences([claim.sentence for claim in claims]) @ embedding
            evidence = map(Evidence, claims, odds.values(), self.matcher.logits(cosines))
            claim, score = choose(list(evidence), travels)
            yield Event(start, end, f"{claim.sentence}.", score)


def best_picture(span: Span) -> np.ndarray:
    """One that is typical of the span, and in which much moves."""
    moving = np.minimum([look.masks[look.time].mean() for look in span.looks], PLENTY_MOVING)
    merit = span.embeddings @ span.embedding + MOVING_WEIGHT * np.log(moving + 1e-3)
    return span.looks[merit.argmax()].picture


def confirmed(sight: Sight, travels: bool) -> dict[Claim, float]:
    """The writer's claims to which it says yes when it is asked again, with those log-odds."""
    description, action = sight.answer(DESCRIBE), sight.answer(WHAT_HAPPENS)
    made = [claim for claim in map(claim_of, (description, action)) if claim]
    made = [claim for claim in made if claim.happens or (travels and claim.verb == "parked")]
    if person := next((claim for claim in made if claim.human and not claim.plural), None):
        held = claim_of(sight.answer(WHAT_IS_HELD))
        made += [held._replace(subject=person.subject)] if held else []
    made += [claim._replace(action=claim.verb) for claim in made if claim.verb in GOING]
    claims = {claim.question: claim for claim in sorted(made, key=lambda claim: claim.log_prob)}
    # Asked for an action, a writer puts a person in an empty scene.
    doubt = any(claim.human for claim in made) and not names_a_person(description.text)
    questions = [*claims, *[ANYONE] * doubt]
    odds = dict(zip(questions, sight.odds(questions), strict=True))
    return {
        claim: odds[question]
        for question, claim in claims.items()
        if odds[question] > 0 and not (claim.human and odds.get(ANYONE, 1) < 0)
    }
