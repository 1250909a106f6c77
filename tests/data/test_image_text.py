import json
import os
import shutil

import fsspec
import pytest
from etils import epath
from etils.epath import backend
from fsspec.implementations.local import LocalFileSystem

from aiem_jax.data.images import shards
from aiem_jax.data.images.image_text import ImageText
from aiem_jax.errors import AiemError
from aiem_jax.settings import Settings
from tests.tiny_images import caption_of, colour_of, encoded, write_folder, write_shards, write_tar


@pytest.fixture
def load(tmp_path):
    def load(*paths, **values):
        settings = Settings().override({key.replace("__", "."): v for key, v in values.items()})
        return ImageText([str(path) for path in paths], settings, epath.Path(tmp_path / "store"))

    return load


def contents(source):
    return [tuple(source.read(index)[1:]) for index in range(len(source))]


def expected(count, format):
    return [(encoded(colour_of(n), format), [caption_of(n)]) for n in range(count)]


def test_a_folder_and_shards_are_numbered_in_turn(tmp_path, load):
    source = load(write_folder(tmp_path / "a", 3), write_shards(tmp_path / "b", (2, 0, 3)))
    assert contents(source) == expected(3, "PNG") + expected(5, "JPEG")


def test_an_epoch_visits_each_image_as_often_as_its_source_repeats(tmp_path, load):
    folders = write_folder(tmp_path / "a", 2), write_shards(tmp_path / "b", (3,))
    source = load(*folders, data__repeats=(2, 1))
    assert sorted(source.index_at(position) for position in range(7)) == [0, 0, 1, 1, 2, 3, 4]


@pytest.mark.parametrize(
    "text",
    [
        "My photos\n\nText;File name\r\nsecond;000.png\r\n;\r\nthird;001.png\r\nfirst;000.png\r\n",
        "./Images/001.png\tthird\nImages\\000.png\tfirst\n000.png\tsecond\n",
        "image_id,caption\n000,first\n000,second\n001,third\n002,\n",
    ],
)
def test_captions_files_as_people_save_them(tmp_path, load, text):
    folder = write_folder(tmp_path / "photos/Images", 3).parent
    (folder / "captions.txt").write_text(text, newline="")
    assert [captions for _, captions in contents(load(folder))] == [["first", "second"], ["third"]]


def test_missing_images_are_left_out_unless_most_are(tmp_path, load, caplog):
    folder = write_folder(tmp_path / "photos", 3)
    (folder / "002.png").unlink()
    assert len(load(folder)) == 2 and "002.png" in caplog.text
    (folder / "001.png").unlink()
    with pytest.raises(AiemError, match=r"2 images of .* are not in its folder"):
        load(folder)


def test_ambiguous_folders_are_refused(tmp_path, load):
    for name in "ab":
        write_folder(tmp_path / "photos" / name, 1)
    with pytest.raises(AiemError, match=r"neither a captions\.csv nor \.tar shards"):
        load(tmp_path / "photos")
    for name in ("train.csv", "val.csv"):
        (tmp_path / "photos" / name).write_text("image,caption\n000.png,which one\n")
    with pytest.raises(AiemError, match=r"train\.csv, val\.csv"):
        load(tmp_path / "photos")
    with pytest.raises(AiemError, match=r"line 2: 000\.png could be a/000\.png, b/000\.png"):
        load(tmp_path / "photos/train.csv")


def test_a_shard_is_scanned_once_until_it_changes(tmp_path, load, monkeypatch):
    folder, scanned, scan = write_shards(tmp_path / "shards"), [], shards._scan
    first = load(folder)
    monkeypatch.setattr(shards, "_scan", lambda path: scanned.append(path) or scan(path))
    assert load(folder).stamp == first.stamp and not scanned
    write_shards(folder, (2,))
    changed = load(folder)
    assert scanned == [str(folder / "00000.tar")]
    assert len(changed) == 9 and changed.fingerprint != first.fingerprint


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("ending", ["json", "offsets"])
def test_only_a_damaged_index_is_made_again(tmp_path, load, monkeypatch, version, ending):
    folder, scanned, scan = write_shards(tmp_path / "shards"), [], shards._scan
    first = load(folder)
    sound, stored = contents(first), tmp_path / "store/shards"
    indices = first.sources[0].indices
    for index in indices if version == 1 else []:
        (stored / f"{index.key}.json").write_text(json.dumps(index))
    path = stored / f"{indices[0].key}.{ending}"
    path.write_bytes(bytes(32) + path.read_bytes()[32:])
    monkeypatch.setattr(shards, "_scan", lambda path: scanned.append(path) or scan(path))
    assert contents(load(folder)) == sound and len(scanned) == 1 < len(indices)


@pytest.mark.parametrize("write", [write_folder, write_shards])
def test_a_copy_is_the_same_data(tmp_path, load, write):
    copy = shutil.copytree(write(tmp_path / "here"), tmp_path / "there")
    assert load(copy).fingerprint == load(tmp_path / "here").fingerprint


def test_damaged_shards_give_the_samples_before_the_damage(tmp_path, load, caplog):
    folder = write_shards(tmp_path / "shards", (4, 1))
    cut = (folder / "00000.tar").read_bytes().index(caption_of(2).encode()) + 3
    os.truncate(folder / "00000.tar", cut)
    (folder / "00001.tar").write_bytes(b"\x1f\x8b compressed")
    assert contents(load(folder)) == expected(2, "JPEG")
    assert "00000.tar (unexpected end" in caplog.text and "not an uncompressed tar" in caplog.text


def test_shards_without_captions(tmp_path, load):
    write_tar(tmp_path / "0.tar", {"0.jpg": encoded("red"), "0.json": b"{}"})
    with pytest.raises(AiemError, match="--caption_col"):
        load(tmp_path / "0.tar")


def test_shards_in_a_bucket_are_read_by_byte_range(tmp_path, load, monkeypatch):
    class Bucket(LocalFileSystem):
        """Keeps gs://NAME in a local folder."""

        cachable = False

        @classmethod
        def _strip_protocol(cls, path):
            return str(path).replace("gs://", f"{tmp_path}/")

        def cat_file(self, path, start=None, end=None):
            asked.append(end - start)
            return super().cat_file(path, start, end)

    asked = []
    monkeypatch.setattr(fsspec, "filesystem", lambda *_, **__: Bucket())
    monkeypatch.setattr(backend.fsspec_backend, "fs", lambda _: Bucket())
    write_shards(tmp_path / "bucket/laion")
    samples = expected(12, "JPEG")
    assert contents(load("gs://bucket/laion")) == samples
    assert sum(asked) == sum(len(image) + len(captions[0]) for image, captions in samples)
