"""Divides a transcript where the topic shifts, the speaker pauses or the slide changes."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from aiem_jax.events import Event, spans_of
from aiem_jax.speech.words import ENDS_SENTENCE, Words

SENTENCE_PAUSE, LONGEST_SENTENCE = 1.0, 10.0  # seconds; for transcripts with no punctuation

# Longer talks get longer chapters, and their cuts need more evidence.
SHORT_TALK, USUAL_CHAPTER = 140.0, 30.0  # seconds
FIRST_SHARE = 0.6  # of the usual length, for the first chapter
MOST_SENTENCES = 1000  # in a chapter
# In units of a chapter's cohesion. Fitted to 72 videos of VidChapters-7M, which have no slides.
SIGN_WEIGHTS = np.array([0.7, 0.5, 0.9, -0.3, 3.5, 0.4, 0.7])
CUT_COST, LENGTH_WEIGHT = 1.4, 1.1
SLIDE_WEIGHT = 0.7

_OPENS = re.compile(
    r"((and|so|ok|okay|all ?right|well),? )*(now|next|first|second|third|finally|lastly|step|"
    r"number|another|let's|once|after|to|moving on|the (first|second|third|next|last|final))\b",
    re.I,
)
_GOES_ON = re.compile(r"(and|but|or|so|then|because|it|this|that|these|they|he|she)\b", re.I)
_ANNOUNCES = re.compile(r"\b(today|this video|show you|get started|welcome)\b", re.I)
CLOSES = re.compile(r"\b((for|you) (watching|listening)|subscribe|to sum up|in conclusion)\b", re.I)
# The headings that instructions commonly have, which a narrator may read out.
_HEADING = re.compile(
    r"((things|what) you('ll| will) need|(tips|warnings)( and| &)? (warnings|tricks|tips)\b|"
    r"(ingredients|materials|tools|tips|warnings?|summary|conclusion)(?=[.:]?$))",
    re.I,
)


def sentences_of(cues: Iterable[Event]) -> list[Event]:
    """Subtitles' lines or single words, joined into sentences."""
    found: list[Event] = []
    for cue in sorted(cues, key=lambda cue: cue.start):
        if not (words := Words.of([cue])).text:
            continue
        last, end = found[-1] if found else None, float(words.times[-1])
        if (
            last
            and not (ENDS_SENTENCE.search(last.sentence) or heading_of(words.text))
            and cue.start - last.end < SENTENCE_PAUSE
            and cue.start - last.start < LONGEST_SENTENCE
        ):
            found[-1] = Event(last.start, max(last.end, end), f"{last.sentence} {words.text}")
        else:
            found.append(Event(cue.start, end, words.text))
    return found


def heading_of(sentence: str) -> str:
    """The heading that it begins with, or ""."""
    return match[0] if (match := _HEADING.match(sentence.replace("\u2019", "'"))) else ""


def signs_of_a_start(sentences: Sequence[Event], embeddings: np.ndarray) -> np.ndarray:
    """[sentences, signs], in the order of `SIGN_WEIGHTS`. Embeddings are unit rows."""
    starts, ends = spans_of(sentences).T
    texts = [sentence.sentence for sentence in sentences]
    pauses = np.clip(starts - np.roll(ends, 1), 0, 5)
    likeness = (embeddings * np.roll(embeddings, 1, 0)).sum(1)
    return np.column_stack(
        [
            np.log1p(pauses) - np.log1p(np.median(pauses)),
            np.median(likeness) - likeness,
            [bool(_OPENS.match(text)) for text in texts],
            [bool(_GOES_ON.match(text)) for text in texts],
            [bool(heading_of(text)) for text in texts],
            np.diff(np.cumsum([bool(CLOSES.search(text)) for text in texts]) > 0, prepend=False),
            np.roll([bool(_ANNOUNCES.search(text)) for text in texts], 1),
        ]
    )


def first_sentences(
    sentences: Sequence[Event], embeddings: np.ndarray, slide_changes: Sequence[float] = ()
) -> list[int]:
    """The index of each chapter's first sentence, in the best of all ways to divide them."""
    starts = spans_of(sentences)[:, 0]
    edges = np.array([*starts, sentences[-1].end])
    scale = max((edges[-1] - edges[0]) / SHORT_TALK, 0.5)
    usual = USUAL_CHAPTER * scale**0.7
    worth = signs_of_a_start(sentences, embeddings) @ SIGN_WEIGHTS - CUT_COST * scale**0.3
    worth[[np.abs(starts - time).argmin() for time in slide_changes]] += SLIDE_WEIGHT
    sums = np.cumsum([np.zeros_like(embeddings[0]), *embeddings], 0)

    # best[end] is the merit of the best division of the first `end` sentences.
    best, last_first = np.zeros(len(edges)), np.zeros(len(edges), int)
    for end in range(1, len(edges)):
        firsts = np.arange(max(0, end - MOST_SENTENCES), end)
        cohesion = np.square(sums[end] - sums[firsts]).sum(1) / (end - firsts)
        lengths = np.maximum(edges[end] - edges[firsts], 0.1)
        oddness = np.log(lengths / np.where(firsts, usual, FIRST_SHARE * usual)) ** 2
        merits = best[firsts] + worth[firsts] + cohesion - LENGTH_WEIGHT * oddness / scale**0.5
        best[end], last_first[end] = merits.max(), firsts[merits.argmax()]
    found = [len(sentences)]
    while found[-1]:
        found.append(int(last_first[found[-1]]))
    return found[:0:-1]
