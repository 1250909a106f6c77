import os
import time

import numpy as np
import pytest
from etils import epath

from aiem_jax.errors import AiemError
from aiem_jax.platform import files
from tests import fake_bucket


@pytest.fixture
def bucket(monkeypatch):
    with fake_bucket.in_this_process(monkeypatch) as server:
        yield server


@pytest.fixture(params=["disk", "bucket"])
def root(request, tmp_path):
    if request.param == "disk":
        return epath.Path(tmp_path)
    request.getfixturevalue("bucket")
    return epath.Path(f"gs://{fake_bucket.NAME}/work")


def names(folder):
    return [path.name for path in files.children(folder)]


def write_folder(target, *contents):
    with files.replacing(target) as scratch:
        for name in contents:
            files.write_text(scratch / name, name)


def test_text_and_arrays_come_back(root):
    files.write_text(root / "a/b.txt", "old")
    files.write_text(root / "a/b.txt", "né\n")
    files.save_array(root / "a/c.npy", np.arange(6, dtype="f2").reshape(2, 3))
    assert (root / "a/b.txt").read_bytes() == "né\n".encode()
    assert files.load_array(root / "a/c.npy").tolist() == [[0, 1, 2], [3, 4, 5]]
    assert names(root / "a") == ["b.txt", "c.npy"]


def test_a_failed_write_leaves_the_old_file_and_no_scratch(root):
    files.write_text(root / "a", "old")
    with pytest.raises(ZeroDivisionError), files.replacing(root / "a") as scratch:
        scratch.write_text("new")
        raise ZeroDivisionError
    assert (root / "a").read_text() == "old"
    with files.replacing(root / "a") as scratch:
        scratch.write_text("new")
    assert ((root / "a").read_text(), names(root)) == ("new", ["a"])


def test_a_folder_is_replaced_whole(root):
    write_folder(root / "model", "old", "deep/old")
    write_folder(root / "model", "new.json", "deep/only/one")
    assert names(root) == ["model"]
    assert names(root / "model") == ["deep", "new.json"]
    assert names(root / "model/deep") == ["only"]
    assert (root / "model/deep/only/one").read_text() == "deep/only/one"


def test_a_failed_rename_puts_the_old_folder_back(tmp_path, monkeypatch):
    write_folder(tmp_path / "model", "old")
    with pytest.raises(TypeError), files.replacing(tmp_path / "model") as scratch:
        scratch.mkdir()
        monkeypatch.setattr(os, "replace", None)
    assert (os.listdir(tmp_path), os.listdir(tmp_path / "model")) == (["model"], ["old"])


def test_a_folder_that_was_half_moved_has_no_manifest_and_is_known(bucket, monkeypatch):
    target = epath.Path(f"gs://{fake_bucket.NAME}/model")
    rename = type(target).rename
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(type(target), "rename", lambda a, b: 1 / 0 if a.name == "z" else rename(a, b))
        write_folder(target, "a.json", "y", "z")
    assert names(target) == [".moving", "y"]
    assert files.is_half_moved(target)
    files.remove(target)
    assert not bucket.objects


def test_a_folder_made_in_the_console_does_not_list_itself(bucket):
    for name in ("videos/", "videos/a.mp4"):
        bucket.put(name, b"")
    assert names(epath.Path(f"gs://{fake_bucket.NAME}/videos")) == ["a.mp4"]


def test_only_idle_scratch_is_removed(tmp_path):
    idle, busy, mine = f".{'a' * 32}.partial", f".{'b' * 32}.partial", ".notes.partial"
    for name in (idle, busy, mine):
        files.write_text(tmp_path / "store" / name, "")
        if name != busy:
            os.utime(tmp_path / "store" / name, (time.time() - 100,) * 2)
    files.remove_scratch(epath.Path(tmp_path), depth=1, idle_seconds=50)
    assert set(os.listdir(tmp_path / "store")) == {busy, mine}
    files.remove_scratch(epath.Path(tmp_path / "store"))
    assert os.listdir(tmp_path / "store") == [mine]


@pytest.mark.parametrize(
    "text, message",
    [
        (None, "holds no run"),
        ("{", "is damaged"),
        ('{"format": "other"}', "describes no run"),
        ('{"format": "run", "format_version": 2}', "has format version 2"),
    ],
)
def test_a_wrong_manifest_is_named(root, text, message):
    if text:
        files.write_text(root / "run.json", text)
    with pytest.raises(AiemError, match=message):
        files.read_manifest(root / "run.json", "run", 1)


def test_a_digest_is_remembered_until_its_file_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (path := tmp_path / "weights").write_bytes(b"first")
    first = files.file_digest(path)
    assert files.remembered_digest(path) == first
    with monkeypatch.context() as unread:
        unread.delattr(files, "file_digest")
        assert files.remembered_digest(path) == first
    [note] = (tmp_path / "cache/aiem/digests").iterdir()
    note.write_bytes(bytes(20))
    assert files.remembered_digest(path) == first
    path.write_bytes(b"another")
    assert files.remembered_digest(path) == files.file_digest(path) != first
