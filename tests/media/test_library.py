import pytest
from etils import epath

from aiem_jax.media.library import find_videos, videos_below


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
    touch(tmp_path, "new/twice.mp4", "old/twice.mov")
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


def test_a_path_means_that_file_and_no_other(tmp_path):
    touch(tmp_path, "train/001.mp4", "val/001.mp4", "train/002.mp4")
    found = find_videos(tmp_path, ["train/001", "val\\001.mp4", "val/002"])
    assert found.files == {
        "train/001": (f"{tmp_path}/train/001.mp4",),
        "val\\001.mp4": (f"{tmp_path}/val/001.mp4",),
    }
    assert "no file" in found.problems["val/002"]


@pytest.mark.parametrize("video", ["aB3dE5gH7-K", "v_aB3dE5gH7-K"])
@pytest.mark.parametrize(
    "files",
    [
        ["Tea, part 1.5 [HD] [aB3dE5gH7-K].mp4"],
        ["Tea [aB3dE5gH7-K].f137.mp4"],
        ["Tea [aB3dE5gH7-K].mkv", "Tea [aB3dE5gH7-K].f137.mp4", "Tea [aB3dE5gH7-K].f251.webm"],
        ["Tea-aB3dE5gH7-K.webm"],
        ["aB3dE5gH7-K.mp4", "Tea [aB3dE5gH7-K].mp4"],
    ],
)
def test_downloads_are_found_by_the_id_in_their_names(tmp_path, video, files):
    touch(tmp_path, *files, "Toast [Z1x2C3v4B5n].mp4")
    assert names(find_videos(tmp_path, [video])) == {video: files[:1]}


def test_an_unfinished_download_and_frames_without_a_rate_say_so(tmp_path):
    touch(tmp_path, "Tea [aB3dE5gH7jK].mp4.part", "kitchen/0001.jpg", "hall/0001.jpg", "hall.mp4")
    found = find_videos(tmp_path, ["aB3dE5gH7jK", "kitchen", "hall"])
    assert "has not finished" in found.problems["aB3dE5gH7jK"]
    assert "folder of frames" in found.problems["kitchen"] and "--fps" in found.problems["kitchen"]
    assert names(found) == {"hall": ["hall.mp4"]}


def test_cameras_own_endings(tmp_path):
    files = ["ride.insv", "walk.360", "proxy.LRV", "door.cam", "GX010001.MP4", "GL010001.LRV"]
    touch(tmp_path, *files, "DJI_1.MP4", "DJI_1.LRF", "clip_1.360.mp4", "notes.txt", "rows.npy")
    assert names(find_videos(tmp_path, files)) == {name: [name] for name in files}
    assert names(
        find_videos(tmp_path, ["ride", "walk", "DJI_1", "clip_1.360", "rows", "notes"])
    ) == {
        "ride": ["ride.insv"],
        "walk": ["walk.360"],
        "DJI_1": ["DJI_1.MP4"],
        "clip_1.360": ["clip_1.360.mp4"],
    }
    assert {path.name for path in videos_below(epath.Path(tmp_path))} == {
        *("ride.insv", "walk.360", "proxy.LRV", "GX010001.MP4", "DJI_1.MP4", "clip_1.360.mp4")
    }
