import numpy as np
import pytest

from aiem_jax.speech.cues import cues_of, words_of
from aiem_jax.speech.recognizer import Written
from aiem_jax.speech.windows import FRAME_RATE, FRAME_SAMPLES, Window

WINDOW = Window(100.0, np.zeros((1500, FRAME_SAMPLES), np.float32))


def cues(pieces, seconds):
    """Each piece is a token's bytes, and is heard at its second. All attend most to the edges."""
    pieces = [piece if isinstance(piece, bytes) else piece.encode() for piece in pieces]
    alignment = np.zeros((len(pieces), 1500))
    alignment[:, [0, -1]] = 0.4
    alignment[np.arange(len(pieces)), np.multiply(seconds, FRAME_RATE).astype(int)] = 0.2
    written = Written(np.arange(len(pieces)), np.zeros(len(pieces)), alignment, True)
    words = words_of(
        written, WINDOW, lambda ids: b"".join(pieces[i] for i in ids).decode(errors="replace")
    )
    return [
        (round(c.start - 100, 2), round(c.end - 100, 2), c.sentence) for c in cues_of(words, WINDOW)
    ]


def test_a_cue_is_a_sentence_at_the_time_of_its_words():
    pieces = [" Ask", " Dr", ".", " L", "ee", ".", " ¿", "Por", " qué", " ?", " Yes", "."]
    seconds = [5, 5.5, 29, 6, 6.5, 20, 1, 7, 7.5, 9, 20, 2]  # punctuation's are of no use
    assert cues(pieces, seconds) == [
        (4.8, 6.8, "Ask Dr. Lee."),
        (6.8, 7.9, "¿Por qué ?"),
        (19.8, 20.4, "Yes."),
    ]


def test_a_word_that_attends_to_the_wrong_place_stays_between_its_neighbours():
    assert cues([" a", " b", " c", " d"], [5, 25, 5.5, 6]) == [(4.8, 6.4, "a b c d")]


def test_a_pause_or_a_long_sentence_starts_a_new_cue():
    assert [text for *_, text in cues([" so", " then"], [1, 4])] == ["so", "then"]
    pieces = [" la"] * 7 + [" la,"] + [" da"] * 12
    texts = [text for *_, text in cues(pieces, 1 + np.arange(20) / 2)]
    assert texts == ["la " * 7 + "la,", "da " * 11 + "da"]


def test_a_character_may_span_tokens_and_a_script_may_have_no_spaces():
    pieces = ["你", "好".encode()[:2], "好".encode()[2:], "。", "谢谢", "。"]
    assert cues(pieces, [1, 1.5, 1.5, 9, 3, 9]) == [(0.8, 1.9, "你好。"), (2.8, 3.4, "谢谢。")]


@pytest.mark.parametrize("pieces", [[" ..."], [" ", "♪"]])
def test_marks_alone_are_no_cue(pieces):
    assert cues(pieces, [1] * len(pieces)) == []
