"""Feature files as extractors write them, from the folder to the rows that a model reads."""

import logging
from typing import NamedTuple

import h5py
import ml_dtypes
import numpy as np
import pytest
from etils import epath
from safetensors.numpy import save_file

from aiem_jax.data import feature_rows
from aiem_jax.data.input_spec import InputSpec
from aiem_jax.data.store.token_store import TokenStore
from aiem_jax.errors import AiemError
from aiem_jax.media import arrays
from aiem_jax.media.feature_library import find_features
from aiem_jax.media.features import read_streams, resample
from aiem_jax.platform import files
from aiem_jax.settings import Settings

SETTINGS = Settings().override(
    {"vision.grid": 1, "vision.tokens": "pooled", "time.format": "stream"}
)
SECONDS = {"a": 12.0, "b": 16.0, "c": 20.0, "d": 31.0}  # b has as many rows as columns


def stream(video, seed=0, width=16, rows=None):
    random = np.random.default_rng([ord(video), seed])
    return random.normal(size=(rows or int(SECONDS[video]), width)).astype("f4")


def times(video):
    return np.arange(SECONDS[video])[:, None] + [0.0, 1.0]


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, content)
    elif path.suffix == ".npz":
        np.savez(path, **content)
    elif path.suffix == ".safetensors":
        save_file({name: np.ascontiguousarray(array) for name, array in content.items()}, path)
    else:
        with h5py.File(path, "w") as file:
            file.update(content)
    return path


def save_each(folder, pattern, make, videos=SECONDS):
    for video in videos:
        save(folder / pattern.format(video), make(video))
    return folder


class Stored(NamedTuple):
    rows: dict
    problems: dict
    reads: InputSpec
    entries: dict


def stored(*sources, seconds=SECONDS, settings=SETTINGS):
    found = find_features(sources, list(seconds))
    store = TokenStore(epath.Path(sources[0]).parent / ".store", settings, from_features=True)
    entries, problems = store.inspect(found.files, seconds)
    problems |= found.problems | feature_rows.cut_short(entries)
    entries = {name: entry for name, entry in entries.items() if name not in problems}
    assert not store.fill(entries)
    reads = feature_rows.reads_of(found.streams, store.layouts, list(entries.values()))
    rows = {name: store.array(entry, "pooled") for name, entry in entries.items()}
    return Stored(rows, problems, reads, entries)


def expected(streams, duration):
    clock = feature_rows.time_format(SETTINGS.time)
    return resample(streams, duration, list(clock.frame_times(duration)))


def assert_reads(sources, seeds=(0,), atol=0.0):
    """In training, and again through what an export records."""
    result = stored(*sources)
    assert not result.problems
    for video, seconds in SECONDS.items():
        right = expected([stream(video, seed) for seed in seeds], seconds)
        np.testing.assert_allclose(result.rows[video], right, atol=atol)
        later = feature_rows.features_for(
            result.reads, result.entries[video].files, seconds, SETTINGS
        )
        np.testing.assert_array_equal(later[0].pooled, result.rows[video])


def crops(video):
    return stream(video)[:, None] + np.linspace(-1, 1, 10, dtype="f4")[:, None]


@pytest.mark.parametrize(
    ("pattern", "make"),
    [
        ("{}.npy", stream),
        ("v_{}.mp4.npy", stream),
        ("train/Tea [{}].npy", stream),
        ("{}.npy", lambda v: stream(v)[None]),
        ("{}.npy", lambda v: stream(v)[:, None]),
        ("{}.npy", lambda v: stream(v)[..., None, None]),
        ("{}.npy", lambda v: stream(v).T),
        ("{}.npy", lambda v: stream(v).T[None, ..., None, None]),
        ("{}.npy", crops),
        ("{}.npy", lambda v: crops(v).swapaxes(0, 1)),
        ("{}.npz", lambda v: {"features": crops(v), "timestamps": times(v)}),
        ("{}.npz", lambda v: {"x": stream(v), "arr_1": times(v).T, "fps": 25, "about": {"a": 1}}),
        ("{}.npz", lambda v: {"x": stream(v), "t": times(v)[:, :1], "name": "i3d"}),
        ("{}.npz", lambda v: {"x": stream(v), "frame_idx": np.arange(160).reshape(10, 16)}),
        ("{}.h5", lambda v: {"i3d/features": stream(v), "i3d/times": times(v), "name": "x"}),
        ("{}.safetensors", lambda v: {"features": stream(v)}),
    ],
)
def test_a_file_for_each_video(tmp_path, pattern, make):
    assert_reads([save_each(tmp_path / "f", pattern, make)], atol=3e-3)


@pytest.mark.parametrize("as_folder", [False, True])
@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("all.hdf5", "{}"),
        ("all.H5", "v_{}/c3d_features"),
        ("all.h5", "train/{}.mp4"),
        ("all.safetensors", "{}"),
        ("all.safetensors", "{}.features"),
        ("all.npz", "{}"),
    ],
)
def test_one_file_for_all_videos(tmp_path, name, key, as_folder):
    content = {key.format(video): stream(video) for video in SECONDS} | {"other": stream("a", 5)}
    path = save(tmp_path / "f" / name, content)
    assert_reads([path.parent if as_folder else path])


def test_files_of_many_videos_are_shards_or_streams(tmp_path):
    for split, videos in {"train": "abc", "val": "d"}.items():
        save(tmp_path / f"shards/{split}.h5", {video: stream(video) for video in videos})
        for seed, name in enumerate(["flow", "rgb"]):
            content = {video: stream(video, seed) for video in videos}
            save(tmp_path / f"streams/i3d_{name}_{split}.h5", content)
    assert_reads([tmp_path / "shards"])
    assert_reads([tmp_path / "streams"], seeds=(0, 1))
    assert stored(tmp_path / "streams").reads.stream_names == ("_flow", "_rgb")
    groups = {
        f"{n}/{v}": stream(v, seed) for seed, n in enumerate(["flow", "rgb"]) for v in SECONDS
    }
    assert_reads([save(tmp_path / "groups.h5", groups)], seeds=(0, 1))


def test_splits_that_use_the_same_ids_are_no_streams(tmp_path):
    for split in ("train", "val"):
        save(tmp_path / f"f/{split}.h5", {video: stream(video) for video in SECONDS})
    assert "more than one" in find_features([tmp_path / "f"], SECONDS).problems["a"]


def test_changing_one_video_of_a_file_changes_only_its_content(tmp_path):
    content = {video: stream(video) for video in SECONDS}
    before = stored(save(tmp_path / "all.h5", content)).entries
    after = stored(save(tmp_path / "all.h5", content | {"c": stream("c", 1)})).entries
    assert [video for video in SECONDS if before[video].content != after[video].content] == ["c"]


def test_bfloat16_tensors(tmp_path):
    content = {video: stream(video).astype(ml_dtypes.bfloat16) for video in SECONDS}
    assert_reads([save(tmp_path / "all.safetensors", content)], atol=0.03)


def test_side_files_are_passed_over_and_named(tmp_path, caplog):
    makers = {
        "flow": stream,
        "rgb": lambda v: stream(v, 1),
        "fps": lambda v: 25.0,
        "timestamps_ms": lambda v: times(v)[:, 0] * 1000,
    }
    for name, make in makers.items():
        save_each(tmp_path / "f", f"{{}}_{name}.npy", make)
    save_each(tmp_path / "f", "{}_windows.npy", times, "abc")
    with caplog.at_level(logging.INFO, "aiem_jax"):
        assert_reads([tmp_path / "f"], seeds=(0, 1))
    read, _, passed_over = caplog.messages[0].partition("Passed over")
    assert "a_flow.npy float32[12, 16]" in read and "a_rgb.npy float32[12, 16]" in read
    assert all(name in passed_over for name in ("a_fps", "a_timestamps_ms", "a_windows"))
    assert "Stream rgb: 12 to 31 rows of width 16, which is 1 a second" in caplog.messages


def test_streams_come_from_name_endings_and_from_folders(tmp_path):
    for name in ("rgb", "flow"):
        save_each(tmp_path / "a", f"v_{{}}_{name}.npy", lambda _: stream("a"), ["x_1", "y", "z"])
    save_each(tmp_path / "a", "v_{}.npy", lambda _: stream("a"), ["y_old", "w_rgb"])
    save_each(tmp_path / "b", "{}.npz", lambda _: {"x": stream("a")}, ["x_1", "y", "w"])
    found = find_features([tmp_path / "a", tmp_path / "b"], ["x_1", "y", "z", "w"])
    assert found.streams == ("_flow", "_rgb", "")
    names = [path.rpartition("/")[2] for path in found.files["x_1"]]
    assert names == ["v_x_1_flow.npy", "v_x_1_rgb.npy", "x_1.npz"]
    assert sorted(found.problems) == ["w", "z"]
    assert "ends in _flow" in found.problems["w"]


@pytest.mark.parametrize(
    "later",
    [
        ("rgb/train/a.npy", "flow/train/a.npy"),
        ("new/rgb/val/a.npy", "new/flow/val/a.npy"),
        ("new/test_RGB/a.npy", "new/test_flow/a.npy"),
        ("new/clip_rgb.npy", "new/clip_flow.npy"),
    ],
)
def test_streams_in_another_order_than_in_training(tmp_path, later):
    rgb = save_each(tmp_path / "rgb/train", "{}.npy", stream)
    flow = save_each(tmp_path / "flow/train", "{}.npy", lambda v: stream(v, 1))
    result = stored(rgb, flow)
    paths = [save(tmp_path / name, stream("a", seed)) for seed, name in enumerate(later)]
    for given in (paths, paths[::-1]):
        rows = feature_rows.features_for(result.reads, given, 12, SETTINGS)[0].pooled
        np.testing.assert_array_equal(rows, result.rows["a"])
    assert stored(flow, rgb).reads != result.reads == InputSpec("", ("", ""), (16, 16))
    with pytest.raises(AiemError, match="given twice"):
        feature_rows.features_for(result.reads, [paths[0]] * 2, 12, SETTINGS)


def test_an_export_of_version_1_reads_what_it_was_trained_on(tmp_path):
    content = {"level": stream("a", width=1), "rgb": stream("a"), "timestamps": times("a")}
    path = save(tmp_path / "a.npz", content)
    rows = feature_rows.features_for(InputSpec("", ("",), (1, 16, 2)), [path], 12, SETTINGS)[
        0
    ].pooled
    assert set(rows[:, 0]) == {-1, 1}
    np.testing.assert_array_equal(rows[:, 1:], expected([stream("a"), times("a")], 12))
    paths = [save(tmp_path / f"a_{n}.npy", stream("a", s)) for s, n in enumerate(["flow", "rgb"])]
    reads = InputSpec("", ("_flow", "_rgb"), (16, 16))
    rows = feature_rows.features_for(reads, paths[::-1], 12, SETTINGS)[0].pooled
    np.testing.assert_array_equal(rows, expected([stream("a"), stream("a", 1)], 12))


def test_stored_rows_keep_their_name_unless_they_are_now_read_otherwise(tmp_path):
    def keeps_its_name(folder, make):
        entry = stored(save_each(tmp_path / folder, "{}.npz", make)).entries["a"]
        return entry.content == files.digest([files.file_digest(entry.files[0])], 12.0)

    assert keeps_its_name("plain", lambda v: {"x": stream(v)[..., None], "fps": 25})
    assert not keeps_its_name("timed", lambda v: {"x": stream(v), "times": times(v)})
    assert not keeps_its_name("narrow", lambda v: {"x": stream(v, width=1)})


def test_a_one_wide_stream_keeps_its_values_apart():
    levels = np.array([[0.0], [0.1], [0.5], [3], [70_000], [-2]])
    rows = resample([levels], 6, np.arange(6))[:, 0]
    assert np.isfinite(rows).all() and len(set(rows)) == 6
    assert rows.argsort().tolist() == levels[:, 0].argsort().tolist()


@pytest.mark.parametrize("rows", [3, 14])
def test_a_video_with_too_few_rows_is_left_out(tmp_path, rows):
    save(save_each(tmp_path / "f", "{}.npy", stream) / "d.npy", stream("d", rows=rows))
    result = stored(tmp_path / "f")
    assert list(result.problems) == ["d"] and "too few" in result.problems["d"]
    with pytest.raises(AiemError, match=r"d\.npy .* too few rows for a video of 600 s"):
        feature_rows.features_for(result.reads, [tmp_path / "f/d.npy"], 600, SETTINGS)


@pytest.mark.parametrize(
    "rows_of", [lambda _: 32, lambda s: int(s * (1, 2, 1.5)[int(s) % 3]), lambda s: min(int(s), 50)]
)
def test_fixed_mixed_and_capped_numbers_of_rows_are_all_read(tmp_path, rows_of):
    seconds = dict(zip("abcdefg", [3.5, 10.0, 29.0, 45.0, 91.0, 110.0, 120.0], strict=True))
    save_each(tmp_path / "f", "{}.npy", lambda v: stream(v, 0, 64, rows_of(seconds[v])), seconds)
    result = stored(tmp_path / "f", seconds=seconds)
    assert (result.problems, result.reads.stream_widths) == ({}, (64,))
    assert [entry.rows for entry in result.entries.values()] == [
        (rows_of(s),) for s in seconds.values()
    ]


def test_one_file_of_another_width_does_not_turn_the_set(tmp_path):
    save_each(tmp_path / "f", "{}.npy", lambda v: stream(v, 0, 40 if v == "d" else 8, 30))
    result = stored(tmp_path / "f")
    assert list(result.problems) == ["d"] and "widths [40], not [8]" in result.problems["d"]


@pytest.mark.parametrize("turn", [lambda rows: rows.T, lambda rows: np.stack([rows] * 10)])
def test_a_fixed_shape_that_may_be_transposed_needs_a_word_from_the_user(tmp_path, turn):
    save_each(tmp_path / "f", "{}.npy", lambda v: turn(stream(v, 0, 512, 32)))
    with pytest.raises(AiemError, match=r"may be transposed.*data\.feature_rows"):
        stored(tmp_path / "f")
    told = SETTINGS.override({"data.feature_rows": "second"})
    right = expected([stream("a", 0, 512, 32)], 12)
    np.testing.assert_allclose(stored(tmp_path / "f", settings=told).rows["a"], right, atol=3e-3)


def test_equally_long_videos_whose_width_counts_their_seconds_are_warned_of(tmp_path, caplog):
    save_each(tmp_path / "f", "{}.npy", lambda v: stream(v, 0, 10, 64))
    stored(tmp_path / "f", seconds=dict.fromkeys(SECONDS, 10.0))
    assert "Reading 64 rows of width 10" in caplog.text and "transposed" in caplog.text


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda v: {"x": np.ones((12, 49, 8)), "times": times(v)}, r"\[12, 49, 8\] is neither"),
        (lambda v: {"x": np.ones((12, 8, 7, 7)), "times": times(v)}, r"\[12, 8, 7, 7\] is neither"),
        (lambda v: {"x": np.ones(5), "times": times(v)}, "holds times, and there are no features"),
    ],
)
def test_times_never_stand_in_for_features(tmp_path, make, cause):
    with pytest.raises(AiemError, match=cause):
        stored(save_each(tmp_path / "f", "{}.npz", make))


def test_streams_of_different_rates_line_up_in_time():
    slow, fast = np.eye(2), np.repeat(np.eye(2), 8, 0) * 100
    rows = resample([slow, fast], 8.0, [1, 3, 5, 7])
    right = np.sqrt(2) * np.array([[1, 0, 1, 0], [1, 0, 1, 0], [0, 1, 0, 1]])
    np.testing.assert_allclose(rows[[0, 1, 3]], right, atol=1e-3)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.array([{}], object), "not a whole NumPy file of numbers"),
        (np.ones(5), r"float64\[5\], and no \[rows, width\]"),
        (np.ones((0, 4)), r"no \[rows, width\]"),
        (np.array([[1, np.nan]]), "NaN"),
    ],
)
def test_bad_arrays_are_named(tmp_path, array, cause):
    with pytest.raises(AiemError, match=rf"bad\.npy .*{cause}"):
        path = save(tmp_path / "bad.npy", array)
        feature_rows.features_for(InputSpec("", ("",), (2,)), [path], 1, SETTINGS)


@pytest.mark.parametrize("suffix", ["npy", "npz", "h5", "safetensors"])
def test_cut_off_empty_absent_and_huge_files_are_named(tmp_path, monkeypatch, suffix):
    path = save(tmp_path / f"a.{suffix}", stream("a") if suffix == "npy" else {"x": stream("a")})
    with monkeypatch.context() as patch, pytest.raises(AiemError, match="more than the limit"):
        patch.setattr(arrays, "LARGEST_BYTES", 700)
        read_streams(path)
    for data in (path.read_bytes()[:-300], b""):
        path.write_bytes(data)
        with pytest.raises(AiemError, match=rf"a\.{suffix} is not a whole"):
            read_streams(path)
    with pytest.raises(AiemError, match=rf"gone\.{suffix} cannot be read"):
        read_streams(tmp_path / f"gone.{suffix}")


def pickles_message(source):
    with pytest.raises(AiemError, match="are pickles") as raised:
        find_features([source], SECONDS)
    return str(raised.value)


def test_pickles_are_never_opened(tmp_path):
    for name in ("a.pt", "b.PTH"):
        (tmp_path / name).write_bytes(b"")
    save(tmp_path / "a_fps.npy", 25.0)
    assert "torch.load" in pickles_message(tmp_path)
    assert "torch.load" in pickles_message(tmp_path / "a.pt")


@pytest.mark.slow
def test_the_lines_that_convert_pickles_work(tmp_path):
    torch = pytest.importorskip("torch")
    tensors = {video: torch.from_numpy(stream(video)) for video in SECONDS}
    (folder := tmp_path / "it's").mkdir()
    for video, tensor in tensors.items():
        torch.save(
            {"features": tensor, "fps": 25} if video == "a" else tensor, folder / f"{video}.pt"
        )
    torch.save(tensors, tmp_path / "all.pth")
    for source in (folder, tmp_path / "all.pth"):
        exec(pickles_message(source).partition("\n")[2], {})
    assert_reads([folder])
    assert_reads([tmp_path / "all.npz"])
