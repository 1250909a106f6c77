"""Times a window's words by where Whisper heard them, and groups them into cues."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from aiem_jax.events import Event
from aiem_jax.speech.recognizer import Written
from aiem_jax.speech.windows import FRAME_RATE, Window
from aiem_jax.speech.words import ENDS_SENTENCE, UNSPACED

LONGEST_CUE_SECONDS = 8.0
PAUSE_SECONDS = 1.5  # between the middles of two words; more starts a new cue
# Attention peaks inside a word. It starts about so long before that, and ends so long after.
LEAD_SECONDS, TAIL_SECONDS = 0.2, 0.4
_SINK_FRAMES = 3  # a head that has nothing to find attends to the first and last states
_ENDS_CLAUSE = re.compile(r"[,;:、，،]$")  # noqa: RUF001
_ABBREVIATION = re.compile(r" ?(Mrs?|Ms|Dr|Prof|St|vs|([a-zA-Z]\.)+[a-zA-Z])\.")
_UNSPACED = re.compile(f"[{UNSPACED}]")


class Word(NamedTuple):
    text: str  # with its punctuation, and the space before it
    start: float  # seconds from the start of the source at which its first token is heard,
    end: float  # and its last
    log_prob: float


def words_of(written: Written, window: Window, decode: Callable[[list[int]], str]) -> list[Word]:
    pieces = list(_pieces(written.tokens.tolist(), decode))
    # Punctuation is not heard, so its attention says nothing.
    spoken = [index for index, text in pieces if any(map(str.isalnum, text))]
    frames = dict(zip(spoken, _in_order(written.alignment[spoken]), strict=True))
    words: list[Word] = []
    opening = ""  # punctuation before a word
    for index, text in pieces:
        goes_on = bool(words) and not opening and not text[0].isspace()
        if index in frames:
            seconds = window.start + frames[index] / FRAME_RATE
            if goes_on and not _UNSPACED.match(text):
                words[-1] = words[-1]._replace(text=words[-1].text + text, end=seconds)
            else:
                words.append(Word(opening + text, seconds, seconds, written.log_probs[index]))
            opening = ""
        elif goes_on or (words and ENDS_SENTENCE.search(text)):  # French has a space before "?"
            words[-1] = words[-1]._replace(text=words[-1].text + opening + text)
            opening = ""
        else:
            opening += text
    if words:
        words[-1] = words[-1]._replace(text=words[-1].text + opening)
    return words


def _pieces(tokens: list[int], decode: Callable[[list[int]], str]) -> Iterator[tuple[int, str]]:
    """Each token's index and text. Tokens that hold parts of a character count as their first."""
    first = 0
    for last in range(len(tokens)):
        text = decode(tokens[first : last + 1])
        if text and not text.endswith("\ufffd"):
            yield first, text.replace("\ufffd", "") or " "
            first = last + 1


def _in_order(alignment: np.ndarray) -> list[int]:
    """Weights [T, frames] -> the most likely frame of each token, if time never goes back."""
    scores = np.log(alignment + 1e-4)
    scores[:, :_SINK_FRAMES] = scores[:, -_SINK_FRAMES:] = np.log(1e-4)
    for index in range(1, len(scores)):
        scores[index] += np.maximum.accumulate(scores[index - 1])
    frames, latest = [], alignment.shape[1]
    for row in scores[::-1]:
        latest = int(row[: latest + 1].argmax())
        frames.append(latest)
    return frames[::-1]


def cues_of(words: Sequence[Word], window: Window) -> list[Event]:
    """A cue for each sentence, or for each part of a long or halting one. None overlap."""
    cues: list[Event] = []
    groups = [part for sentence in _sentences(words) for part in _short_parts(sentence)]
    for index, group in enumerate(groups):
        earliest = cues[-1].end if cues else window.start
        latest = window.start + window.seconds
        if index + 1 < len(groups):
            latest = max(group[-1].end, groups[index + 1][0].start - LEAD_SECONDS)
        start = max(earliest, group[0].start - LEAD_SECONDS)
        end = min(latest, group[-1].end + TAIL_SECONDS)
        text = "".join(word.text for word in group).strip()
        score = float(np.exp(np.mean([word.log_prob for word in group])))
        cues.append(Event(round(start, 2), round(end, 2), text, score))
    return cues


def _sentences(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    first = 0
    for index, word in enumerate(words, 1):
        ends = ENDS_SENTENCE.search(word.text) and not _ABBREVIATION.fullmatch(word.text)
        pause = words[index].start - word.end if index < len(words) else np.inf
        if (ends and pause > 0) or pause > PAUSE_SECONDS:
            yield words[first:index]
            first = index


def _short_parts(words: Sequence[Word]) -> list[Sequence[Word]]:
    """Cuts near the middle: after a clause if it can, and else at the longest pause."""
    if len(words) < 4 or words[-1].end - words[0].start <= LONGEST_CUE_SECONDS:
        return [words]

    def fitness(cut: int) -> tuple[bool, float]:
        before = words[cut - 1]
        return bool(_ENDS_CLAUSE.search(before.text)), words[cut].start - before.end

    cut = max(range(len(words) // 4, len(words) * 3 // 4 + 1), key=fitness)
    return _short_parts(words[:cut]) + _short_parts(words[cut:])
