import numpy as np
import pytest

from aiem_jax.errors import AiemError
from aiem_jax.media.features import read_streams, resample
from aiem_jax.media.library import find_features, find_videos


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def names(found):
    return {
        video: [path.rpartition("/")[2] for path in paths] for video, paths in found.files.items()
    }


def test_videos_are_found_however_they_are_named(tmp_path):
    touch(
        tmp_path, "v_abcdefghijk.MP4", "101/-bcdefghijk.mkv", "a.b.webm", "._gone.mp4", "gone.txt"
    )
    touch(tmp_path, "twice.mp4", "old/twice.mov")
    found = find_videos(
        tmp_path, ["abcdefghijk", "v_-bcdefghijk", "a.b", "gone", "twice", "twice.mov"]
    )
    assert names(found) == {
        "abcdefghijk": ["v_abcdefghijk.MP4"],
        "v_-bcdefghijk": ["-bcdefghijk.mkv"],
        "a.b": ["a.b.webm"],
        "twice.mov": ["twice.mov"],
    }
    assert "no file" in found.problems["gone"]
    assert "more than one" in found.problems["twice"]


def test_feature_streams_come_from_name_endings_and_from_folders(tmp_path):
    touch(
        tmp_path / "a",
        *(f"v_{video}_{stream}.npy" for video in ("x_1", "y", "z") for stream in ("rgb", "flow")),
    )
    touch(tmp_path / "a", "v_y_old.npy", "v_w_rgb.npy")
    touch(tmp_path / "b", "x_1.npz", "y.npz", "w.npz")
    found = find_features([tmp_path / "a", tmp_path / "b"], ["x_1", "y", "z", "w"])
    assert found.streams == ("_flow", "_rgb", "")
    assert names(found)["x_1"] == ["v_x_1_flow.npy", "v_x_1_rgb.npy", "x_1.npz"]
    assert sorted(found.problems) == ["w", "z"]
    assert "ends in _flow" in found.problems["w"]


def test_streams_of_different_rates_line_up_in_time():
    slow, fast = np.eye(2), np.repeat(np.eye(2), 8, 0) * 100
    rows = resample([slow, fast], 8.0, [1, 3, 5, 7])
    np.testing.assert_allclose(
        rows[[0, 1, 3]],
        np.sqrt(2) * np.array([[1, 0, 1, 0], [1, 0, 1, 0], [0, 1, 0, 1]]),
        atol=1e-3,
    )


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.array([{}], object), "not a whole NumPy file of numbers"),
        (np.ones(5), r"float64\[5\], and no \[rows, width\]"),
        (np.ones((0, 4)), r"no \[rows, width\]"),
        (np.array([[1, np.nan]]), "NaN"),
    ],
)
def test_bad_feature_files_are_named(tmp_path, array, cause):
    np.save(tmp_path / "bad.npy", array)
    with pytest.raises(AiemError, match=rf"bad\.npy .*{cause}"):
        read_streams(tmp_path / "bad.npy")


def test_an_archive_gives_its_matrices_by_name(tmp_path):
    np.savez(tmp_path / "a.npz", rgb=np.ones((3, 2, 1, 1)), flow=np.ones((6, 4)), fps=25)
    assert [stream.shape for stream in read_streams(tmp_path / "a.npz")] == [(6, 4), (3, 2)]
