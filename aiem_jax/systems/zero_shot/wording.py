"""Words a span: a writer drafts sentences from its frames, and the best supported one is kept."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from aiem_jax.decode.local_writer import LocalWriter
from aiem_jax.decode.writer import Sentence, Writer, squashed
from aiem_jax.events import Event
from aiem_jax.phrases import grammar
from aiem_jax.systems.zero_shot.looks import PLENTY_MOVING
from aiem_jax.systems.zero_shot.matching import Matcher
from aiem_jax.systems.zero_shot.spans import SHORTEST_PART, Span
from aiem_jax.systems.zero_shot.trimming import shortenings

# The first seldom invents and often names no action. The second always names one.
DESCRIBE = "Describe this image in one short sentence."
WHAT_HAPPENS = "What is happening? Answer in a few words."
MAX_TOKENS, SERVER_MAX_TOKENS = 20, 48
DRAFTS = 3  # of each answer
MOVING_WEIGHT = 0.02  # of the logarithm of a frame's moving share, beside a cosine
# Support is the writer's log-probability of a sentence plus SigLIP's logit for it.
EVEN_SUPPORT, SUPPORT_SPREAD = -11.0, 4.0  # at a score of 0.5, and the score's slope
WORD_LOG_PROB = -0.65  # stands in for a server's, which cannot score a cut sentence
# Something moves in every span, so a draft in which nothing does loses this much in the choice.
PARKED, MOTIONLESS = 4.0, 1.5
PEOPLE = frozenset(
    "person people man men woman women boy girl child children someone hand worker".split()  # noqa: SIM905
)


class Describer:
    def __init__(self, matcher: Matcher, writer: Writer) -> None:
        self.matcher, self.writer = matcher, writer

    def __call__(self, span: Span) -> Event | None:
        writer = self.writer
        frames = np.array([squashed(frame, writer.image_size) for frame in best_frames(span)])
        questions = DESCRIBE, WHAT_HAPPENS
        if isinstance(writer, LocalWriter):
            tokens = writer.encode(frames)
            answers = [
                writer.write_encoded(tokens[None], question, max_tokens=MAX_TOKENS)[0][0]
                for question in questions
            ]
        else:
            answers = [writer.write(frames, q, max_tokens=SERVER_MAX_TOKENS)[0] for q in questions]
        if not (texts := drafts(*answers)):
            return None
        if isinstance(writer, LocalWriter):
            log_probs = [scored.log_prob for scored in writer.score(tokens, DESCRIBE, texts)]
        else:
            log_probs = [WORD_LOG_PROB * len(text.split()) for text in texts]
        cosines = self.matcher.embed_sentences(texts) @ span.embedding
        sentence, score = choose(texts, self.matcher.logits(cosines) + log_probs)
        return Event(span.start, span.end, f"{sentence}.", score)


def best_frames(span: Span) -> list[np.ndarray]:
    """From each half of the span, a picture that is typical of it and in which much moves."""
    moving = np.minimum([look.moving.mean() for look in span.looks], PLENTY_MOVING)
    merit = span.embeddings @ span.embedding + MOVING_WEIGHT * np.log(moving + 1e-3)
    halves = np.array_split(np.arange(len(merit)), 2 if len(merit) >= SHORTEST_PART else 1)
    return [span.looks[half[merit[half].argmax()]].picture for half in halves]


def drafts(description: Sentence, action: Sentence) -> list[str]:
    """Asked for an action, a writer puts a person in an empty scene. So one counts only if the
    plain description has a person too."""
    invented = _names_a_person(action.text) and not _names_a_person(description.text)
    answers = [description] if invented else [description, action]
    texts = (text for one in answers for text in shortenings(one.text, one.finished)[:DRAFTS])
    return list(dict.fromkeys(texts))


def choose(texts: Sequence[str], support: np.ndarray) -> tuple[str, float]:
    """A sentence and its score."""
    handicaps = [_handicap(grammar.split(text)) for text in texts]
    best = int(np.argmax(support - handicaps))
    return texts[best], float(expit((support[best] - EVEN_SUPPORT) / SUPPORT_SPREAD))


def _handicap(tokens: list[str]) -> float:
    verbs = {tokens[verb.position] for verb in grammar.find_verbs(tokens)}
    return PARKED * ("parked" in tokens) + MOTIONLESS * (verbs <= {"standing", "sitting"})


def _names_a_person(sentence: str) -> bool:
    return any({word, grammar.singular(word)} & PEOPLE for word in grammar.split(sentence))
