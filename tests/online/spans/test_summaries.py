"""The projection and the events' summaries, which are kept in the store."""

import json

import numpy as np

from aiem_jax import load_settings, start_run, write_toy_dataset
from aiem_jax.online import reducer
from aiem_jax.online.spans import prepare
from tests.tiny_data import NO_RETRIEVAL


def test_they_are_reused_until_they_are_damaged_or_their_inputs_change(tmp_path, monkeypatch):
    dataset = write_toy_dataset(tmp_path / "data", train=4, val=1)
    settings = load_settings("small").override(NO_RETRIEVAL)

    def summaries(run, values=()):
        with start_run(settings.override(dict(values)), dataset, tmp_path / run) as started:
            return started.job.examples.labelled.summaries

    first = summaries("run")
    with monkeypatch.context() as unused:
        unused.delattr(prepare, "summary")
        unused.delattr(reducer, "principal_basis")
        np.testing.assert_array_equal(summaries("run"), first)
    for path in (stored := list((tmp_path / "run/store/summaries").iterdir())):
        path.write_bytes(path.read_bytes()[:-20] + bytes(20))
    np.testing.assert_array_equal(summaries("run"), first)
    assert len(stored) == 3

    def require_made_again(name, values=()):
        changed = summaries("run", values)
        np.testing.assert_array_equal(changed, summaries(name, values))
        assert not np.array_equal(changed, before[-1])
        before.append(changed)

    before = [first]
    require_made_again("window", {"time.window": 2})
    labels = json.loads((train := tmp_path / "data/train.json").read_text())
    labels["train_0"]["timestamps"][0][0] = 2
    train.write_text(json.dumps(labels))
    require_made_again("labels")
    np.save(path := tmp_path / "data/features/train_1.npy", np.load(path)[::-1])
    require_made_again("features")
