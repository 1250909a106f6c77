import collections
import shutil
import threading

import jax
import numpy as np
import pytest
from etils import epath
from hypothesis import given
from hypothesis import strategies as st

from aiem_jax.config import load_settings
from aiem_jax.data import visual_tokens
from aiem_jax.data.prepare import Dataset, gather
from aiem_jax.data.splits import Inputs
from aiem_jax.data.store import arrays as store
from aiem_jax.data.store import checksums, encoding
from aiem_jax.data.visual_tokens import VisualTokens
from aiem_jax.errors import AiemError
from aiem_jax.online.time_tokens.prepare import prepare
from aiem_jax.platform import files, hosts
from tests.tiny_data import paper_config, stream_config, write_dataset

ROWS = np.random.default_rng(0).normal(size=(40, 24)).astype(np.float16)


def zeroed(raw):
    at = len(raw) // 2 // 64 * 64
    return raw[:at] + bytes(len(raw[at : at + 64])) + raw[at + 64 :]


def flipped(raw):
    at = len(raw) * 2 // 3
    return raw[:at] + bytes([raw[at] ^ 1]) + raw[at + 1 :]


DAMAGE = [zeroed, flipped, lambda raw: raw[: len(raw) // 2], lambda raw: b"", lambda raw: b"[1]"]


def fill(folder, made):
    def make(names):
        made.extend(names)
        yield from ((name, VisualTokens(ROWS)) for name in names)

    kept = store.Store(folder, {})
    kept.fill({name: {"pooled": ROWS.shape} for name in "ab"}, make, "video")
    return kept


@given(st.data())
def test_any_changed_byte_of_an_array_is_found(tmp_path_factory, data):
    path = epath.Path(tmp_path_factory.getbasetemp() / "array.npy")
    checksums.save_array(path, ROWS[:2])
    np.testing.assert_array_equal(np.load(path), checksums.load_array(path))
    raw = bytearray(path.read_bytes())
    raw[data.draw(st.integers(0, len(raw) - 1))] ^= data.draw(st.integers(1, 255))
    path.write_bytes(raw)
    assert checksums.load_array(path) is None


def test_arrays_without_checksums_are_reused_unless_a_block_is_zeroed(tmp_path):
    kept, made = fill(epath.Path(tmp_path), []), []
    for name in "ab":
        np.save(kept.path(name, "pooled"), ROWS)
    kept.path("b", "pooled").write_bytes(zeroed(kept.path("b", "pooled").read_bytes()))
    np.testing.assert_array_equal(fill(epath.Path(tmp_path), made).array("b", "pooled"), ROWS)
    assert made == ["b"]


def test_whatever_is_damaged_in_the_store_is_made_again(tmp_path, towers):
    data = write_dataset(tmp_path / "data", train=3, val=1)
    dataset = Dataset(Inputs(str(data / "videos")), [str(data / "train.json")])
    settings = load_settings("aiem_small").override(stream_config(towers))

    def stored():
        prepare(settings, gather(settings, dataset, epath.Path(tmp_path / "run")), None, False)
        paths = (tmp_path / "run/store").rglob("*.*")
        return {path: path.read_bytes() for path in paths if path.suffix != ".checked"}

    sound = stored()
    assert {"seen", "maps", "phrases"} <= {path.parent.name for path in sound}
    for damage in DAMAGE:
        for path, raw in sound.items():
            path.write_bytes(damage(raw))
        assert stored() == sound
    for path in (path for path in sound if "phrases" in path.parts and path.name[0] != "."):
        path.write_bytes(flipped(sound[path]))
        assert stored() == sound


def test_a_restart_reads_no_array_and_damage_is_still_found_at_its_first_use(tmp_path, monkeypatch):
    folder, read, made = epath.Path(tmp_path), [], []
    path = fill(folder, []).path("b", "pooled")
    path.write_bytes(flipped(path.read_bytes()))
    monkeypatch.setattr(store, "_changed_at", lambda _: 1)  # a failing disk changes no time
    with monkeypatch.context() as watched:
        watched.setattr(checksums, "read_bytes", read.append)
        kept = fill(folder, made)
    assert read == made == []
    np.testing.assert_array_equal(kept.array("a", "pooled"), ROWS)
    with pytest.raises(AiemError, match="is damaged"):
        kept.array("b", "pooled")
    np.testing.assert_array_equal(fill(folder, made).array("b", "pooled"), ROWS)
    assert made == ["b"]


def test_the_disk_must_have_room_for_all_hosts_shares(tmp_path, monkeypatch):
    monkeypatch.setattr(hosts, "share", lambda items: items[:1])
    monkeypatch.setattr(hosts, "gather", lambda value: [value, value])
    monkeypatch.setattr(hosts, "merge", lambda own: dict.fromkeys("ab", own["a"]))
    usage = shutil.disk_usage(tmp_path)._replace(free=ROWS.nbytes * 3 // 2)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(AiemError, match=r"has 2\.88kB free and needs 3\.84kB"):
        fill(epath.Path(tmp_path), [])


@pytest.mark.parametrize(("spare", "downloads"), [(0, 1), (1 << 60, 4)], ids=["room", "full"])
def test_a_buckets_tokens_are_downloaded_once(tmp_path, monkeypatch, spare, downloads):
    folder, counts, read = epath.Path(tmp_path), collections.Counter(), checksums.read_bytes
    path = fill(folder, []).path("b", "pooled")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(store, "SPARE_DISK_BYTES", spare)
    monkeypatch.setattr(files, "is_remote", lambda path: "cache" not in str(path))
    monkeypatch.setattr(checksums, "read_bytes", lambda p: counts.update([p]) or read(p))
    kept = fill(folder, [])
    for name in "ababab":
        np.testing.assert_array_equal(kept.array(name, "pooled"), ROWS)
    assert list(counts.values()) == [downloads] * 2
    assert not list((tmp_path / "cache/aiem").iterdir())

    path.write_bytes(flipped(path.read_bytes()))
    np.testing.assert_array_equal(fill(folder, []).array("b", "pooled"), ROWS)


def test_encoding_uses_all_devices_in_full_batches_and_gives_one_devices_tokens(
    towers, monkeypatch
):
    settings = load_settings("youcook2").override(paper_config(towers))
    coder, random = encoding.Encoding(settings, patches=True), np.random.default_rng(0)
    lengths = {"long": 37, "empty": 0, "cut": 9, "short": 1, "other": 20}
    videos = {n: random.integers(256, size=(k, 16, 16, 3), dtype="u1") for n, k in lengths.items()}
    expected = {n: visual_tokens.encode(coder.encoder, own, 40, True) for n, own in videos.items()}
    both_open, shards, encode_images = threading.Barrier(2), [], visual_tokens.encode_images

    def images(name):
        if name in ("long", "empty"):
            both_open.wait(timeout=60)  # never passed if videos are decoded one by one
        yield from videos[name]
        if name == "cut":
            raise AiemError("cut short")

    def watched(*arguments):
        tokens, pooled = encode_images(*arguments)
        shards.append({shard.device: len(shard.data) for shard in tokens.addressable_shards})
        return tokens, pooled

    monkeypatch.setattr(visual_tokens, "encode_images", watched)
    monkeypatch.setattr(encoding, "CPU_TOKENS", 2 * coder.encoder.spec.patches)
    monkeypatch.setattr(encoding, "DECODED_BYTES", 3 * 16 * 16 * 3)
    made = dict(coder.run({name: images(name) for name in videos}))
    assert str(made.pop("cut")) == "cut short"
    assert shards == [dict.fromkeys(jax.devices(), 2)] * 5 and jax.device_count() == 8
    assert made.keys() == videos.keys() - {"cut"}
    for name, own in made.items():
        for ours, one_device in zip(own, expected[name], strict=True):
            np.testing.assert_allclose(ours, one_device, atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("rows", [[3, 4, 5], [3, 3, 6]])
def test_rows_are_read_straight_into_a_batch(tmp_path, monkeypatch, rows):
    monkeypatch.setattr(store, "LARGE_READ", 1)
    into = np.zeros((2, 3, 24), np.float16)
    fill(epath.Path(tmp_path), []).read("a", "pooled", np.array(rows), into[1])
    np.testing.assert_array_equal(into, [0 * ROWS[rows], ROWS[rows]])
