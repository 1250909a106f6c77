"""What a run keeps of the model that it starts from, and what it fits again."""

import json

import numpy as np
import pytest

from aiem_jax import load_settings, start_run, write_toy_dataset
from aiem_jax.errors import AiemError
from aiem_jax.online.system import composition_of
from aiem_jax.systems.registry import load_assets


def prepared(config, data, run, values=()):
    """A prepared run's assets hold all of a model but its weights."""
    with start_run(load_settings(config, dict(values)), data, run) as started:
        return started.job.learner


@pytest.fixture(scope="module", autouse=True)
def no_compiling():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("aiem_jax.online.system.OnlineSystem.compile_step", lambda *_: None)
        yield


@pytest.fixture(scope="module")
def earlier(tmp_path_factory, towers):
    root = tmp_path_factory.mktemp("earlier")
    data = write_toy_dataset(root / "data", train=6, val=1)
    prepared("small", data, root / "run", {"retrieval.embedder": str(towers["bert"])})
    return str(root / "run/assets")


def test_features_under_other_names_are_refused(earlier, tmp_path):
    data = write_toy_dataset(tmp_path / "data", train=6, val=1)
    for path in list((tmp_path / "data/features").iterdir()):
        path.rename(path.with_stem(f"{path.stem}_rgb"))
    with pytest.raises(AiemError, match=r"these are ID_rgb.*name them as before"):
        prepared(earlier, data, tmp_path / "run")


def test_the_window_is_fitted_to_longer_events_and_the_bases_stay(earlier, tmp_path):
    data = write_toy_dataset(tmp_path / "data", train=8, val=1)
    for path in (tmp_path / "data").glob("*.json"):
        videos = json.loads(path.read_text())
        for video in videos.values():
            video["duration"] *= 10
            video["timestamps"] = np.multiply(video["timestamps"], 10).tolist()
        path.write_text(json.dumps(videos))
    longest = max(np.diff(video["timestamps"]).max() for video in videos.values())
    was, now = composition_of(load_assets(earlier)), prepared(earlier, data, tmp_path / "run")
    before, after = (m.settings.time.window * m.settings.time.segment_seconds for m in (was, now))
    assert before < longest <= after
    np.testing.assert_array_equal(now.projection.basis, was.projection.basis)
    np.testing.assert_array_equal(now.retrieval.topic_basis, was.retrieval.topic_basis)


def test_another_embedder_gets_its_own_basis_and_new_weights(earlier, tmp_path, towers):
    data = write_toy_dataset(tmp_path / "data", train=6, val=1)
    was = composition_of(load_assets(earlier))
    now = prepared(earlier, data, tmp_path / "run", {"retrieval.embedder": str(towers["clip"])})
    assert not np.array_equal(now.retrieval.topic_basis, was.retrieval.topic_basis)
    changed = {
        path for path, own in now.weight_inputs().items() if own != was.weight_inputs()[path]
    }
    assert changed == {"finder/trunk/content", "decoder/retrieved"}
