import os

import pytest

from aiem_jax.errors import AiemError
from aiem_jax.platform import files, outputs


@pytest.fixture(params=["attributes", "cache"], autouse=True)
def notes(request, monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    if request.param == "cache":
        monkeypatch.delattr(os, "setxattr", raising=False)


def test_our_own_file_is_replaced_until_someone_edits_it(tmp_path):
    target = tmp_path / "new" / "a.srt"
    for text in "one", "two":
        outputs.check_files([target], ".srt")
        outputs.write_text(target, ".srt", text)
    target.write_text("tw0")
    with pytest.raises(AiemError, match=r"a\.srt exists.*--overwrite"):
        outputs.check_files([target], ".srt")
    outputs.check_files([target], ".srt", overwrite=True)
    assert os.listdir(target.parent) == ["a.srt"]


@pytest.mark.parametrize("name", ["a.mp4", "a", "a.srt", "a.npy"])
def test_another_kind_of_file_is_never_replaced_even_through_a_link(tmp_path, name):
    (tmp_path / name).write_bytes(b"words" if "." in name else b"\0\0\0 ftyp")
    (tmp_path / "link.json").symlink_to(name)
    for target in name, "link.json":
        with pytest.raises(AiemError, match="another kind of file"):
            outputs.check_files([tmp_path / target], ".json", overwrite=True)


def test_a_models_manifest_is_another_kind_of_json(tmp_path):
    files.write_manifest(tmp_path / "model.json", "model", 1, {})
    with pytest.raises(AiemError, match="another kind of file"):
        outputs.check_files([tmp_path / "model.json"], ".json", overwrite=True)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_an_input_is_never_replaced_under_any_name(tmp_path, link):
    source = tmp_path / "model" / "deep" / "a.json"
    source.parent.mkdir(parents=True)
    source.write_text("{}")
    link(source, tmp_path / "b.json")
    for given in source, tmp_path / "model":
        with pytest.raises(AiemError, match="also an input"):
            outputs.check_files([tmp_path / "b.json"], ".json", [None, given], overwrite=True)


def test_our_own_file_is_protected_when_named_as_an_input_but_not_for_lying_beside_one(tmp_path):
    outputs.write_text(target := tmp_path / "a.json", ".json", "{}")
    outputs.check_files([target], ".json", [tmp_path, "rtsp://camera/1"])
    with pytest.raises(AiemError, match="also an input"):
        outputs.check_files([target], ".json", [target])


def test_a_link_is_written_through_and_an_empty_file_is_taken(tmp_path):
    (tmp_path / "real").touch()
    (link := tmp_path / "link.json").symlink_to("real")
    outputs.check_files([link], ".json")
    outputs.write_text(link, ".json", "{}")
    assert link.is_symlink()
    assert (tmp_path / "real").read_text() == "{}"


def test_a_target_that_cannot_be_written_is_found_first(tmp_path):
    (tmp_path / "file").touch()
    for target in tmp_path, tmp_path / "file" / "a.json":
        with pytest.raises(AiemError, match="cannot be written"):
            outputs.check_files([target], ".json")


def test_a_folder_is_replaced_only_if_every_file_at_any_depth_is_ours(tmp_path):
    def check():
        outputs.check_folder(tmp_path, "a model", "model.json", r"model\.json|weights/\d+")

    check()
    (tmp_path / "weights").mkdir()
    (tmp_path / "weights" / "0").touch()
    with pytest.raises(AiemError, match="would delete weights/0"):
        check()
    (tmp_path / "model.json").touch()
    check()
    (tmp_path / "weights" / "notes.txt").touch()
    with pytest.raises(AiemError, match=r"would delete weights/notes\.txt"):
        check()
