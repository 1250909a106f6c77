import errno
import os

import pytest

from aiem_jax.errors import AiemError
from aiem_jax.platform import files, own_folders
from aiem_jax.platform.outputs import Guard
from tests import fake_bucket


@pytest.fixture(params=["attributes", "cache"], autouse=True)
def notes(request, monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    if request.param == "cache":
        monkeypatch.delattr(os, "setxattr", raising=False)


def check(target, kind, inputs=(), overwrite=False):
    (guard := Guard("caption", inputs, overwrite)).check(target, kind)
    return guard


def test_our_own_file_is_replaced_until_someone_edits_it(tmp_path):
    target = tmp_path / "new" / "a.srt"
    for text in "one", "two":
        check(target, ".srt")
        Guard("caption").write_text(target, ".srt", text)
    target.write_text("tw0")
    with pytest.raises(AiemError, match=r"a\.srt exists.*--overwrite"):
        check(target, ".srt")
    check(target, ".srt", overwrite=True)
    assert os.listdir(target.parent) == ["a.srt"]


@pytest.mark.parametrize("name", ["a.mp4", "a", "a.srt", "a.npy"])
def test_another_kind_of_file_is_never_replaced_even_through_a_link(tmp_path, name):
    (tmp_path / name).write_bytes(b"words" if "." in name else b"\0\0\0 ftyp")
    (tmp_path / "link.json").symlink_to(name)
    for target in name, "link.json":
        with pytest.raises(AiemError, match="another kind of file"):
            check(tmp_path / target, ".json", overwrite=True)


def test_a_models_manifest_is_another_kind_of_json(tmp_path):
    files.write_manifest(tmp_path / "model.json", "model", 1, {})
    with pytest.raises(AiemError, match="another kind of file"):
        check(tmp_path / "model.json", ".json", overwrite=True)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_an_input_is_never_replaced_under_any_name(tmp_path, link):
    source = tmp_path / "model" / "deep" / "a.json"
    source.parent.mkdir(parents=True)
    source.write_text("{}")
    link(source, tmp_path / "b.json")
    for given in source, tmp_path / "model":
        with pytest.raises(AiemError, match="also an input"):
            check(tmp_path / "b.json", ".json", [None, given], overwrite=True)


def test_our_own_file_is_protected_when_named_as_an_input_but_not_for_lying_beside_one(tmp_path):
    Guard("caption").write_text(target := tmp_path / "a.json", ".json", "{}")
    check(target, ".json", [tmp_path, "rtsp://camera/1"])
    with pytest.raises(AiemError, match="also an input"):
        check(target, ".json", [target])


def test_a_link_is_written_through_and_an_empty_file_is_taken(tmp_path):
    (tmp_path / "real").touch()
    (link := tmp_path / "link.json").symlink_to("real")
    check(link, ".json")
    Guard("caption").write_text(link, ".json", "{}")
    assert link.is_symlink()
    assert (tmp_path / "real").read_text() == "{}"


def test_a_target_that_cannot_be_written_is_found_first(tmp_path):
    (tmp_path / "file").touch()
    for target in tmp_path, tmp_path / "file" / "a.json":
        with pytest.raises(AiemError, match="cannot be written"):
            check(target, ".json")


def test_a_folder_is_replaced_only_if_every_file_at_any_depth_is_ours(tmp_path):
    def check():
        own_folders.require_replaceable(
            tmp_path, "a model", "model.json", r"model\.json|weights/\d+"
        )

    check()
    (tmp_path / "weights").mkdir()
    (tmp_path / "weights" / "0").touch()
    with pytest.raises(AiemError, match="would delete weights/0"):
        check()
    (tmp_path / "model.json").write_text("{}")
    with pytest.raises(AiemError, match=r"would delete model\.json"):
        check()
    files.write_manifest(tmp_path / "model.json", "model", 1, {})
    check()
    (tmp_path / "weights" / "notes.txt").touch()
    with pytest.raises(AiemError, match=r"would delete weights/notes\.txt"):
        check()


@pytest.fixture(params=["disk", "bucket"])
def folder(request, tmp_path, monkeypatch):
    if request.param == "disk":
        yield files.absolute(tmp_path)
    else:
        with fake_bucket.in_this_process(monkeypatch):
            yield files.absolute(f"gs://{fake_bucket.NAME}/out")


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("was_there", [False, True])
def test_what_is_saved_after_the_check_is_kept_and_so_is_the_output(folder, was_there, overwrite):
    if was_there:
        check(folder / "a.csv", ".csv").write_text(folder / "a.csv", ".csv", "first")
    guard = check(folder / "a.csv", ".csv", overwrite=overwrite)

    def parts():
        yield b"second"
        (folder / "a.csv").write_text("corrected")

    (folder / "a-2.csv").write_text("theirs")
    assert guard.write(folder / "a.csv", ".csv", parts()) == str(folder / "a-3.csv")
    found = [(folder / f"a{end}.csv").read_text() for end in ("", "-2", "-3")]
    assert found == ["corrected", "theirs", "second"]


def test_an_input_is_known_by_any_spelling(folder):
    (folder / "a.csv").write_text("theirs")
    for spelling in f"{folder}/./a.csv", f"{folder}//a.csv":
        with pytest.raises(AiemError, match="also an input"):
            check(folder / "a.csv", ".csv", [spelling], overwrite=True)


def test_another_commands_output_is_not_our_own(tmp_path):
    Guard("sweep").write_text(tmp_path / "table.csv", ".csv", "scores")
    with pytest.raises(AiemError, match="--overwrite"):
        check(tmp_path / "table.csv", ".csv")


def test_a_folder_keeps_track_of_its_own_files(folder):
    for text in "one", "two":
        own_folders.write_text(folder / "summary.json", text)
    (folder / "summary.json").write_text("tw0")
    with pytest.raises(AiemError, match=r"holds summary\.json"):
        own_folders.write(folder, {"new.txt": b"", "summary.json": b"three"})
    own_folders.remove(folder / "summary.json")
    assert own_folders.names_below(folder) == ["summary.json"]
    assert (folder / "summary.json").read_text() == "tw0"


def test_a_folder_that_is_edited_while_its_successor_is_written_is_kept(folder):
    def replace(meanwhile):
        def require():
            own_folders.require_replaceable(folder / "m", "a model", "model.json", "")

        with own_folders.replacing(folder / "m", require) as scratch:
            files.write_text(scratch / "model.json", "ours")
            meanwhile()

    replace(lambda: None)
    replace(lambda: None)
    with pytest.raises(AiemError, match=r"would delete model\.json"):
        replace(lambda: (folder / "m/model.json").write_text("edited"))
    assert (folder / "m/model.json").read_text() == "edited"


def test_a_full_disk_names_the_file(tmp_path):
    def parts():
        yield b"some"
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    for target in tmp_path / "a.json", "/dev/null":
        with pytest.raises(OSError, match=f"No space left on device: '{target}'"):
            Guard("caption").write(target, ".json", parts())
    assert not os.listdir(tmp_path)
