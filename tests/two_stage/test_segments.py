import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aiem_jax.data.feature_rows import features_for
from aiem_jax.data.input_spec import InputSpec
from aiem_jax.events import tiou
from aiem_jax.two_stage.pipeline import most_windows
from aiem_jax.two_stage.ranking import best_windows, sliding_windows
from aiem_jax.two_stage.segments import cut
from tests.two_stage.tiny import tiny_settings

TIME = tiny_settings().time


def test_frames_are_averaged_and_edges_lie_between_them():
    frames = np.arange(10, dtype=np.float16).reshape(5, 2)  # at 0.5 s to 2.5 s
    video = cut(frames, 2.8, TIME, np.array([False, True]), from_features=False)
    assert video.edges.tolist() == [0, 1.25, 2.25, 2.8]
    assert video.sets["basic"].ravel().tolist() == [1, 5, 8]
    assert video.sets["object"].ravel().tolist() == [2, 6, 9]


@given(st.integers(0, 200), st.floats(0.01, 0.49), st.booleans())
def test_segments_cover_any_video_and_are_bounded(frames, extra, from_features):
    duration = frames / 2 + extra
    video = cut(np.ones((frames, 1), np.float16), duration, TIME, np.array([False]), from_features)
    assert 1 <= video.count <= TIME.segments and len(video.rows()) == video.count
    assert (np.diff(video.edges) > 0).all() and video.edges[[0, -1]].tolist() == [0, duration]
    assert video.spread((0, duration), 999)[[0, -1]].tolist() == [0, video.count - 1]


def test_streams_of_different_rates_are_aligned_in_time(tmp_path):
    np.save(tmp_path / "slow.npy", np.eye(4))
    np.save(tmp_path / "fast.npy", np.repeat(np.eye(4), 3, 0))
    settings = tiny_settings({"time.frames_per_segment": 1})
    paths = [tmp_path / "slow.npy", tmp_path / "fast.npy"]
    rows = features_for(InputSpec("", ("", ""), (4, 4)), paths, 4.0, settings)[0].pooled
    video = cut(rows, 4.0, settings.time, np.arange(8) >= 4, from_features=True)
    assert video.edges.tolist() == [0, 1, 2, 3, 4]
    assert (video.sets["basic"] == 2 * np.eye(4)).all()
    assert (video.sets["object"] == 2 * np.eye(4)).all()


@given(st.integers(1, 256), st.data())
def test_sliding_windows_come_close_to_every_span(count, data):
    start = data.draw(st.integers(0, count - 1))
    span = start, data.draw(st.integers(start + 1, count))
    windows = sliding_windows(count)
    assert windows.min() == 0 and windows.max() == count and len(windows) < 40 * count
    assert tiou(span, windows).max() > 0.85


def test_a_shorter_video_always_fits_a_longer_ones_padding():
    sizes = np.maximum.accumulate([len(sliding_windows(count)) for count in range(1, 131)])
    assert all(size <= most_windows(count) for count, size in enumerate(sizes, 1))


@pytest.mark.parametrize(
    ("count", "nms", "kept"), [(9, 0.8, [1, 2, 3]), (2, 0.8, [1, 3]), (2, 1, [0, 1])]
)
def test_candidates_are_the_best_distinct_windows(count, nms, kept):
    spans, scores = np.array([[0, 9], [0, 10], [2, 6], [10, 20]]), np.array([0.8, 0.9, 0.1, 0.5])
    assert best_windows(spans, scores, count, nms) == kept
