"""What the transcriber makes of a recognizer's answers, which are scripted here."""

import itertools
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

from aiem_jax.errors import AiemError
from aiem_jax.speech.recognizer import Heard, Written
from aiem_jax.speech.transcriber import Transcriber
from aiem_jax.speech.windows import FRAME_RATE
from tests.sounds import babble, loud_spans, silence


class Scripted:
    """Says "Word." for each loud stretch that `choose` keeps of a window's."""

    spec, batch_size = SimpleNamespace(states=1500), 4
    tokens = SimpleNamespace(languages=["de", "en"], text=lambda ids: " Word." * len(ids))

    def __init__(self, choose=lambda spans: spans, german=(0.0,), no_speech=0.0, log_prob=-0.1):
        self.choose, self.german = choose, itertools.cycle(german)
        self.no_speech, self.log_prob = no_speech, log_prob
        self.batches, self.asked = [], []

    def listen(self, windows):
        self.batches.append(len(windows))
        return [
            Heard(window, None, self.no_speech, np.array([german, 1 - german]))
            for window, german in zip(windows, self.german, strict=False)
        ]

    def write(self, heard, languages):
        self.asked += languages
        return [self._written(one.window) for one in heard]

    def _written(self, window):
        starts = [start for start, _ in self.choose(list(loud_spans(window.frames.ravel())))]
        frames = np.array([round((start + 0.2) * FRAME_RATE) for start in starts], int)
        alignment = (frames[:, None] == np.arange(len(window.frames))).astype(float)
        return Written(frames, np.full(len(frames), self.log_prob), alignment, True)


def talk(count, pause=4.5, length=0.5):
    for _ in range(count):
        yield from (silence(pause), babble(length))


def starts(recognizer, samples, **how):
    return [round(cue.start, 1) for cue in Transcriber(recognizer).hear(samples, **how)]


def test_a_file_goes_in_batches_and_a_live_source_gives_the_same_cues():
    recognizer = Scripted()
    assert starts(recognizer, talk(6), live=False) == [4.5, 9.5, 14.5, 19.5, 24.5, 29.5]
    assert recognizer.batches == [4, 2]
    assert starts(Scripted(), talk(6), live=True) == [4.5, 9.5, 14.5, 19.5, 24.5, 29.5]


@pytest.mark.parametrize(("pause", "latest"), [(4.5, 2.5), (1.0, 10.5)])
def test_a_live_cue_comes_soon_after_its_end(pause, latest):
    now = 0.0

    def microphone():
        nonlocal now
        for piece in np.concatenate(list(talk(20, pause))).reshape(-1, 1600):
            now += 0.1
            yield piece

    delays = [now - cue.end for cue in Transcriber(Scripted()).hear(microphone())]
    assert len(delays) == 20 and max(delays) <= latest


def test_memory_does_not_grow_with_the_sound():
    def peak(count):
        tracemalloc.start()
        assert sum(1 for _ in Transcriber(Scripted()).hear(talk(count), live=False)) == count
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(200) < 1.2 * peak(20)


def test_what_came_before_a_break_is_transcribed():
    def breaking():
        yield from talk(2)
        raise AiemError("it stalled")

    cues = Transcriber(Scripted()).hear(breaking(), live=False)
    assert [round(next(cues).start, 1), round(next(cues).start, 1)] == [4.5, 9.5]
    with pytest.raises(AiemError, match="it stalled"):
        next(cues)


def test_skipped_sentences_are_heard_again():
    only_the_middle = Scripted(lambda spans: spans[len(spans) // 3 :][:3])
    found = starts(only_the_middle, talk(9, pause=1.5), live=False)
    assert found == [1.5 + 2 * index for index in range(9)]


def test_a_loop_is_heard_again_in_halves_and_never_given_out():
    loops_if_long = Scripted(lambda spans: spans if len(spans) < 3 else spans[:1] * 40)
    assert starts(loops_if_long, talk(4, pause=1.5), live=False) == [1.5, 3.5, 5.5, 7.5]
    assert starts(Scripted(lambda spans: spans * 40), talk(4, pause=1.5), live=False) == []


def test_unsure_words_are_left_out():
    assert starts(Scripted(no_speech=0.8, log_prob=-1.2), talk(2)) == []


def test_an_unclear_window_takes_the_language_so_far_and_a_named_one_holds():
    recognizer = Scripted(german=(0.98, 0.3, 0.01))
    starts(recognizer, talk(3))
    assert recognizer.asked == ["de", "de", "en"]
    recognizer = Scripted(german=(0.98, 0.3, 0.01))
    list(Transcriber(recognizer, "en").hear(talk(3)))
    assert recognizer.asked == ["en"] * 3
