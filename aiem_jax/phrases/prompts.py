"""What a language model is asked, and which of its answers count as action phrases."""

import re
from dataclasses import dataclass

from aiem_jax.phrases import grammar, words

MOST_INPUT_WORDS = 1_000
MOST_INPUT_CHARACTERS = 6_000
MOST_PHRASE_WORDS = 6

_FORMAT = (
    "Focus on the words describing actions or events. Use singular nouns, avoid articles and "
    "numeric terms. Respond in the format of <action verb (ing)> <target object (if any)>."
)


@dataclass(frozen=True)
class Prompt:
    task: str
    examples: tuple[tuple[str, str], ...]  # small models ignore the format without them

    def messages(self, text: str, with_examples: bool) -> list[dict[str, str]]:
        """Examples are earlier turns, because Gemma takes no system message."""
        turns = []
        for question, answer in self.examples if with_examples else ():
            turns += [self._question(question), {"role": "assistant", "content": answer}]
        short = " ".join(text[:MOST_INPUT_CHARACTERS].split()[:MOST_INPUT_WORDS])
        return [*turns, self._question(short)]

    def _question(self, text: str) -> dict[str, str]:
        return {
            "role": "user",
            "content": f"{self.task} {_FORMAT} Input: {text.rstrip('.')}. Answer:",
        }


# The tasks and the format are the two prompts of the AIEM paper's appendix A.3.
CAPTION = Prompt(
    "Your goal is to summarize the input sentence using as few words as possible.",
    (
        ("A man in a red coat is shoveling the snow off his driveway", "shoveling snow"),
        ("cut two large onions into thin rings", "cutting onion"),
        ("The girls then dance around the room", "dancing"),
        ("She carefully ties the laces of her shoes", "tying shoelace"),
    ),
)
SUBTITLES = Prompt(
    "The input is video subtitle text. Choose the main action or event in the video and "
    "summarize it using as few words as possible.",
    (
        ("hi everyone today my bike has a flat so let's patch the tire together", "patching tire"),
        ("welcome back these tomatoes go in the ground now so dig a deep hole", "planting tomato"),
        ("okay grab a square of paper fold it in half and we'll get a crane", "folding paper"),
        ("this wall needs a new color so load the roller and start at the top", "painting wall"),
    ),
)


def parse_answer(answer: str) -> list[str]:
    """The phrases of an answer, or none if any part of it is off the format."""
    text = re.sub(r"^\W*answer\W*:", "", answer.strip().lower())
    parts = [part.strip(" \t\r\"'`*.-\u201c\u201d") for part in re.split(r"[,;\n]", text)]
    phrases = []
    for part in filter(None, parts):
        tokens = [word for word in part.split() if word not in ("a", "an", "the")]
        if not _has_format(tokens):
            return []
        phrases.append(" ".join([*tokens[:-1], grammar.singular(tokens[-1])]))
    return list(dict.fromkeys(phrases))


def _has_format(tokens: list[str]) -> bool:
    if not 0 < len(tokens) <= MOST_PHRASE_WORDS or not words.BE.isdisjoint(tokens):
        return False
    if not all(re.fullmatch(r"[^\W\d_]+(['-][^\W\d_]+)*", word) for word in tokens):
        return False
    if form := grammar.form_of(tokens[0]):
        return form == "ing"
    return tokens[0].endswith("ing") and tokens[0] not in words.ING_NOUNS
