import itertools

import jax
import numpy as np
import pytest
from etils import epath
from hypothesis import given
from hypothesis import strategies as st

from aiem_jax.config import load_settings, with_values
from aiem_jax.data.images import views
from aiem_jax.data.order import Positions
from aiem_jax.errors import AiemError
from aiem_jax.online.pretrain.prepare import Images, prepare_images
from aiem_jax.online.pretrain.simulated import boundaries, stitch
from aiem_jax.text.targets import read_events
from aiem_jax.text.time_tokens import time_format
from tests.tiny_data import COLOURS, stream_config
from tests.tiny_images import write_folder, write_shards


@pytest.fixture
def prepare(tmp_path, towers):
    def prepare(preset, images, **changes):
        values = {"vision.name": towers["clip"], "vision.frame_size": 8, "decoder.layers": 1}
        values |= {"decoder.name": towers["clip"]}
        if preset == "aiem_small":
            values = {**stream_config(towers), "pretrain.stage": "simulated", "pretrain.views": 2}
        values |= {key.replace("__", "."): value for key, value in changes.items()}
        settings = with_values(load_settings(preset), values)
        return prepare_images(settings, Images([str(images)]), epath.Path(tmp_path))[0]

    return prepare


def events_of(prepared, row):
    """What a model that wrote the row's targets would have said."""
    time = prepared.model.settings.time
    duration, events = time.segments * time.segment_seconds, []
    for segment in range(time.segments):
        if tokens := row.targets.labels[row.targets.segments == segment].tolist():
            arguments = segment, duration, time_format(time), prepared.model.vocabulary
            events += read_events(tokens, [0.0] * len(tokens), *arguments)
    return events


def colour_in(frame):
    def direction(colour):
        return (colour - np.mean(colour)) / np.std(colour)

    seen = direction(frame.mean((0, 1)))
    return max(COLOURS, key=lambda name: direction(np.array(COLOURS[name])) @ seen)


@given(st.integers(1, 12), st.integers(0, 200), st.integers(0, 1000))
def test_each_image_is_shown_for_two_frames_at_least(images, spare, seed):
    edges = boundaries(2 * images + spare, images, np.random.default_rng(seed))
    assert (edges[0], edges[-1], len(edges)) == (0, 2 * images + spare, images + 1)
    assert np.diff(edges).min() >= 2


def test_only_the_last_frame_before_a_boundary_is_blended():
    cameras = [lambda _, n=n: {"pixels": np.array(n, np.uint8)} for n in (0, 100, 200)]
    blends = []
    for seed in range(200):
        frames = stitch(cameras, np.array([0, 3, 5, 8]), np.random.default_rng(seed))
        levels = np.array([frame["pixels"] for frame in frames])
        assert levels[[0, 1, 3, 5, 6, 7]].tolist() == [0, 0, 100, 200, 200, 200]
        blends += [levels[2], levels[4] - 100]
    assert 10 <= min(blends) < 15 and 85 < max(blends) <= 90


def test_the_papers_videos_show_what_their_targets_say(tmp_path, prepare):
    prepared, counts = prepare("simulated_pretrain", write_shards(tmp_path / "shards")), set()
    for position in range(15):
        row = prepared.row(position)
        assert row.pixels.shape == (16, 1, 8, 8, 3) and row.valid.all()
        events = events_of(prepared, row)
        counts.add(len(events))
        assert [e.start for e in events] + [32] == [0] + [e.end for e in events]
        for event in events:
            frames = row.pixels[round(event.start / 2) : round(event.end / 2) - 1, 0]
            assert {colour_in(frame) for frame in frames} == {event.sentence.split()[1]}
            assert all((a != b).any() for a, b in itertools.pairwise(frames))
    assert counts == {3, 4, 5}


def test_a_streams_crops_show_what_their_targets_say(tmp_path, prepare):
    folder = write_folder(tmp_path / "photos")
    prepared = prepare("aiem_small", folder, data__store_tokens=False, time__segments=10)
    checked = 0
    for position in range(15):
        row = prepared.row(position)
        frames = row.pixels.reshape(-1, *row.pixels.shape[2:])
        for event in events_of(prepared, row):
            # Slowed down, the blended frame may be shown twice.
            if event.end - event.start > 2:
                assert colour_in(frames[int(event.end / 0.5) - 3]) == event.sentence.split()[1]
                checked += 1
    assert checked > 30


def test_caption_pretraining_shows_one_image_whatever_the_preset(tmp_path, prepare):
    folder = write_folder(tmp_path / "photos")
    prepared = prepare("aiem_small", folder, pretrain__stage="captions", data__store_tokens=False)
    row = prepared.row(3)
    [event] = events_of(prepared, row)
    assert row.pixels.shape == (1, 1, 16, 16, 3)
    assert event.sentence == f"a {colour_in(row.pixels[0, 0])} light is shining"


def test_grids_are_tiled_from_the_simulated_frames(tmp_path, prepare):
    changes = {"vision__grid": 2, "time__frames_per_segment": 4, "data__store_tokens": True}
    prepared = prepare("simulated_pretrain", write_folder(tmp_path / "photos"), **changes)
    assert prepared.row(0).pixels.shape == (16, 1, 16, 16, 3)


@pytest.mark.parametrize("stored", [False, True])
def test_broken_images_are_replaced_alike_on_any_host_and_after_a_restart(
    tmp_path, prepare, stored, caplog
):
    folder = write_folder(tmp_path / "photos", broken={0, 4, 8})  # all the red ones
    prepared = prepare("aiem_small", folder, data__store_tokens=stored, data__readers=3)
    whole = list(prepared.batches(Positions(range(3), 4, range(4))))
    assert prepared.replaced > 5 and caplog.text.count("Replacing") == 5
    said = prepared.model.vocabulary.spell(np.ravel([batch.targets.labels for batch in whole]))
    assert "blue" in said and "red" not in said

    restarted = prepare("aiem_small", folder, data__store_tokens=stored)
    [share] = restarted.batches(Positions(range(2, 3), 4, [1, 3]))
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a[[1, 3]], b), whole[2], share)


def test_images_that_are_all_broken_stop_the_run(tmp_path, prepare):
    prepared = prepare("simulated_pretrain", write_folder(tmp_path / "photos", 2, broken={0, 1}))
    with pytest.raises(AiemError, match="100 samples in a row are unusable"):
        prepared.row(0)


def test_a_file_that_cannot_be_read_is_not_replaced(tmp_path, prepare):
    prepared = prepare("caption_pretrain", write_folder(tmp_path / "photos", 1))
    (tmp_path / "photos/000.png").unlink()
    with pytest.raises(OSError, match=r"000\.png"):
        prepared.row(0)


def test_the_pool_is_shared_by_seeds_and_stages_and_holds_each_images_own_frames(
    tmp_path, prepare, monkeypatch
):
    monkeypatch.setattr(views, "IMAGES_A_FILE", 5)
    folder = write_folder(tmp_path / "photos")
    prepare("aiem_small", folder)
    monkeypatch.setattr(views.Pool, "_make", None)
    videos = prepare("aiem_small", folder, seed=1, pretrain__stage="captions")

    for index in (0, 7, 11):
        sample = videos.source.read(index)
        pixels = views.Pixels(16).of(index, sample)
        random = np.random.default_rng(index)
        fresh = videos.views.encoding.encoder.embed(
            np.stack([pixels(random)["pixels"] for _ in range(2)])
        )
        stored = videos.views.of(index, sample)(random)["pooled"].astype("f4")
        assert np.abs(fresh - stored / np.linalg.norm(stored)).max(1).min() < 1e-3
