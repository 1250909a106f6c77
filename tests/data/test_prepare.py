import itertools
import json
import os
from types import SimpleNamespace

import numpy as np
import pytest
from etils import epath

from aiem_jax.config import load_settings
from aiem_jax.data import visual_tokens
from aiem_jax.data.order import Positions
from aiem_jax.data.prepare import Dataset, gather
from aiem_jax.data.splits import Inputs
from aiem_jax.data.store import checksums
from aiem_jax.errors import AiemError
from aiem_jax.online.time_tokens.prepare import fitted, prepare
from tests.tiny_data import NO_RETRIEVAL, STREAM, stream_config, write_dataset


@pytest.fixture
def data(tmp_path):
    return write_dataset(tmp_path / "data", train=4, val=1)


def run(data, values, features=False, train=("train.json",)):
    inputs = Inputs(None, [str(data / "features")]) if features else Inputs(str(data / "videos"))
    dataset = Dataset(inputs, [str(data / name) for name in train], [str(data / "val.json")])
    settings = load_settings("aiem_small").override(values)
    gathered = gather(settings, dataset, epath.Path(data.parent / "run"))
    settings = settings.fit(fitted(settings, gathered.sources[0]))
    model, videos = prepare(settings, gathered, None, False)
    return SimpleNamespace(model=model, videos=videos, fingerprint=gathered.fingerprint)


def edit(path, change):
    videos = json.loads(path.read_text())
    change(videos)
    path.write_text(json.dumps(videos))


def test_a_video_is_encoded_once_and_again_only_if_it_or_the_settings_change(
    data, towers, monkeypatch
):
    encoded, every_image, save = [], visual_tokens.every_image, checksums.save_array

    def counting(path, *arguments):
        encoded.append(epath.Path(path).stem)
        return every_image(path, *arguments)

    def save_two(path, array):
        if len(list(path.parent.glob("*.npy"))) == 2:
            raise KeyboardInterrupt
        save(path, array)

    monkeypatch.setattr(visual_tokens, "every_image", counting)
    values = stream_config(towers)
    with monkeypatch.context() as interrupted, pytest.raises(KeyboardInterrupt):
        interrupted.setattr(checksums, "save_array", save_two)
        run(data, values)
    encoded.clear()
    first = run(data, values)
    assert len(encoded) == 3

    encoded.clear()
    os.utime(data / "videos/train_0.mp4")
    assert run(data, {**values, "model.width": 64}).fingerprint == first.fingerprint
    assert encoded == []
    with (data / "videos/train_2.mp4").open("ab") as file:
        file.write(b"\0\0\0\x08free")
    assert run(data, values).fingerprint["--videos"] != first.fingerprint["--videos"]
    assert encoded == ["train_2"]
    run(data, {**values, "vision.frame_size": 8})
    assert len(encoded) == 6


def test_changed_captions_give_new_records_and_phrases_without_validation_text(data, towers):
    values = {**STREAM, "retrieval.embedder": towers["bert"]}
    before = run(data, values, features=True)
    edit(data / "train.json", lambda v: v["train_0"]["sentences"].__setitem__(0, "cut the onion"))
    edit(data / "val.json", lambda v: v["val_0"]["sentences"].__setitem__(0, "ride a horse"))
    after = run(data, values, features=True)
    assert set(after.model.table.texts) - set(before.model.table.texts) == {"cutting onion"}
    index = after.model.phrase_index()
    assert (
        index.owners[after.model.table.texts.index("cutting onion")]
        == after.model.numbers["train_0"]
    )


def test_missing_and_unreadable_videos_are_named_and_left_out(data, towers, caplog):
    (data / "videos/train_1.mp4").unlink()
    (data / "videos/train_2.mp4").write_bytes(b"not a video")
    values = {**stream_config(towers), **NO_RETRIEVAL}
    assert list(run(data, values).model.numbers) == ["train_0", "train_3"]
    assert "2 of 5 videos are missing or unreadable" in caplog.text
    listed = (data.parent / "run/left_out.txt").read_text().splitlines()
    assert [line.split(":")[0] for line in listed] == ["train_1", "train_2"]
    (data / "videos/train_3.mp4").unlink()
    with pytest.raises(AiemError, match=r"3 of the 4 videos of .*train\.json .* wrong path"):
        run(data, values)


def test_features_of_another_width_are_left_out(data):
    np.save(data / "features/train_1.npy", np.ones((30, 5)))
    assert "train_1" not in run(data, {**STREAM, **NO_RETRIEVAL}, features=True).model.numbers


def test_times_in_milliseconds_are_refused(data):
    def to_milliseconds(videos):
        for video in videos.values():
            video["timestamps"] = (1000 * np.array(video["timestamps"])).tolist()

    edit(data / "train.json", to_milliseconds)
    with pytest.raises(AiemError, match="Times must be in seconds"):
        run(data, {**STREAM, **NO_RETRIEVAL}, features=True)


def test_the_window_grows_to_cover_long_events(data):
    values = {**STREAM, **NO_RETRIEVAL, "time.fit_window": True, "time.segment_seconds": 0.125}
    del values["time.window"], values["time.segments"]
    time = run(data, values, features=True).model.settings.time
    assert time.segments > time.window >= 3.5 / 0.125


def test_the_mixture_gives_the_same_examples_on_any_host_and_from_any_step(data):
    (data / "more.csv").write_text("video,start,end,sentence\ntrain_0,0,4,a lamp\n")
    values = {
        **STREAM,
        **NO_RETRIEVAL,
        "data.repeats": (1, 2),
        "time.format": "video",
        "time.bins": 8,
    }
    values |= {"data.speed_change": 1.0}
    prepared = run(data, values, features=True, train=("train.json", "more.csv"))
    names, spell = list(prepared.model.numbers), prepared.model.vocabulary.spell

    def read(steps, slots):
        return [
            (names[video], spell(labels.tolist()), coin)
            for batch in prepared.videos.batches(Positions(steps, 2, slots))
            for video, labels, coin in zip(
                batch.videos, batch.targets.labels, batch.retrieves, strict=True
            )
        ]

    whole = read(range(6), [0, 1])
    assert read(range(4, 6), [1]) == whole[9::2]
    for epoch in (whole[:6], whole[6:]):
        assert sorted(name for name, *_ in epoch) == [
            *["train_0"] * 3,
            "train_1",
            "train_2",
            "train_3",
        ]
        assert (
            sum(text.startswith("<0> <") and text.endswith("> a lamp") for _, text, _ in epoch) == 2
        )
    assert {retrieves for *_, retrieves in itertools.chain(whole)} == {True, False}
