import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aiem_jax.speech.windows import windows
from tests.sounds import RATE, babble, loud_spans, silence


def spans(samples, most_frames=1500, piece=RATE):
    pieces = np.split(samples, range(piece, len(samples), piece))
    return [(w.start, w.start + w.seconds) for w in windows(pieces, most_frames)]


@pytest.mark.parametrize("hiss", [0, 0.01])
def test_windows_hold_the_sound_between_pauses(hiss):
    samples = np.concatenate([silence(7), babble(3), silence(1), babble(2), silence(40), babble(1)])
    samples += np.random.default_rng(0).normal(0, hiss, len(samples))
    np.testing.assert_allclose(spans(samples), [[6.7, 13.3], [52.7, 54]], atol=0.1)


def test_silence_hiss_and_hum_have_no_windows():
    hiss = np.random.default_rng(0).normal(0, 0.1, 20 * RATE)
    hum = np.sin(np.arange(20 * RATE) * 2 * np.pi * 60 / RATE)
    assert [spans(samples) for samples in (silence(0), silence(20), hiss, hum)] == [[]] * 4


def test_a_quiet_speaker_after_a_loud_one_is_kept():
    samples = np.concatenate([babble(3), silence(3), babble(3) / 200, silence(3)])
    np.testing.assert_allclose(spans(samples), [[0, 3.3], [5.7, 9.3]], atol=0.1)


def test_long_speech_is_cut_where_it_breathes():
    [(_, cut), (start, _)] = spans(np.concatenate([babble(22), silence(0.4), babble(20)]))
    assert 22 < cut == start < 22.4


@given(st.lists(st.floats(0.1, 14), min_size=1, max_size=8), st.integers(100, 40_000))
def test_every_loud_sample_is_in_one_window_whatever_the_pieces(lengths, piece):
    samples = np.concatenate([(silence, babble)[i % 2](s) for i, s in enumerate([1, *lengths])])
    found = spans(samples, 500, piece)
    assert found == spans(samples, 500)
    covered = np.zeros(len(samples), int)
    for start, end in found:
        assert 0 < end - start <= 10.001
        covered[round(start * RATE) : round(end * RATE)] += 1
    assert covered.max() == 1
    for start, end in loud_spans(samples):
        assert covered[round(start * RATE) : round((end - 0.02) * RATE)].all()
