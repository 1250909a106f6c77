import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from aiem_jax.decode.runs import RunChooser

WAIT, WAITS, LABELS = 2, 5, 4
STICKY = np.full((LABELS, LABELS), 0.02) + 0.92 * np.eye(LABELS)


def as_they_arrive(chances):
    """[frames, C] -> [frames + WAIT + 1, WAITS, C]"""
    padded = np.pad(chances, [(WAITS, WAITS), (0, 0)])
    return padded[WAITS + np.arange(len(chances) + WAIT + 1)[:, None] - np.arange(WAITS)]


def runs(chances, silence=0.5, at_once=100, stride=3):
    chooser, arriving = RunChooser(STICKY, silence, WAIT, stride), as_they_arrive(chances)
    parts = (arriving[first : first + at_once] for first in range(0, len(arriving), at_once))
    return [run[:3] for part in parts for run in chooser.add(part)]


def test_sure_frames_give_their_runs_without_gaps_and_the_short_one_too():
    labels = [0, 0, 1, 1, 1, 2, 3, 3, 3]
    assert runs(np.eye(LABELS)[labels]) == [(2, 5, 1), (5, 6, 2), (6, 9, 3)]


def test_one_doubtful_frame_does_not_split_an_event():
    chances = np.eye(LABELS)[[1] * 9]
    chances[4] = 0.05, 0.3, 0.6, 0.05
    assert runs(chances) == [(0, 9, 1)]


def test_a_frame_early_in_a_stride_gains_from_the_later_ones():
    chances = np.eye(LABELS)[[1] * 4 + [2] * 8]
    chances[4:8] = 0, 0.3, 0.7, 0  # only frame 8 shows that the label has changed
    assert runs(chances, stride=3) == [(0, 4, 1), (4, 12, 2)]
    assert runs(chances, stride=1) == [(0, 6, 1), (6, 12, 2)]


def test_silence_decides_between_an_event_and_nothing():
    chances = np.tile([0.5, 0.5, 0, 0], (6, 1))
    assert (runs(chances, 0.2), runs(chances, 0.8)) == ([], [(0, 6, 1)])


@given(st.integers(0, 999), st.integers(1, 7))
def test_runs_do_not_depend_on_how_many_frames_come_at_once(seed, at_once):
    chances = np.random.default_rng(seed).dirichlet(np.full(LABELS, 0.1), 30)
    assert runs(chances, at_once=at_once) == runs(chances) != []
