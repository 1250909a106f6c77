"""Evaluation and validation on 8 devices, with random weights."""

import flax.linen as nn
import jax
import numpy as np
import pytest
from etils import epath

from aiem_jax.data.prepare import Dataset, gather
from aiem_jax.data.splits import Inputs
from aiem_jax.data.visual_tokens import VisualTokens
from aiem_jax.metrics.scorer import Scorer
from aiem_jax.nn.local_devices import LocalDevices, _mapped
from aiem_jax.systems.encoded import CaptionsInBatches, Encoded
from aiem_jax.two_stage import pipeline
from aiem_jax.two_stage.offline import OfflineModel
from aiem_jax.two_stage.training import corpus, measures, stages
from aiem_jax.two_stage.training.jobs import StageJob
from tests.tiny_data import write_dataset
from tests.two_stage.tiny import tiny_settings

pytestmark = pytest.mark.slow

VALUES = {"two_stage.captioners": "basic+segment+local,basic+uni+sentence", "time.segments": 70}
VALUES |= {"two_stage.reinforce.step_share": 0, "two_stage.reinforce.augmented_share": 0}
VALUES |= {"two_stage.proposals.k": 2, "two_stage.rerank.keep": 4}


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    data = write_dataset(tmp_path_factory.mktemp("data"), val=10, videos=False)
    files = ([str(data / f"{split}.json")] for split in ("train", "val"))
    settings, given = tiny_settings(VALUES), Dataset(Inputs(None, [str(data / "features")]), *files)
    gathered = gather(settings, given, epath.Path(data / "run"))
    return corpus.prepare(settings, given, gathered, rehearsal=True)


@pytest.fixture(scope="module")
def weights(prepared):
    random, found = np.random.default_rng(0), {}
    for stage in stages.plan(prepared.assets, {}, epath.Path("run")):
        objective = StageJob(stage, prepared, {}, Scorer(meteor=False)).objective
        shapes = nn.unbox(jax.eval_shape(objective.initial_params, jax.random.key(0)))
        found[stage.network] = jax.tree.map(
            lambda array: random.normal(0, 0.3, array.shape).astype(np.float32), shapes
        )
    return found


@pytest.fixture
def shares(monkeypatch):
    """Of each batch, the number of devices that had rows of their own."""
    counts, run = [], LocalDevices.map

    def watched(*arguments):
        results = run(*arguments)
        shards = jax.tree.leaves(results)[0].addressable_shards
        counts.append(len({shard.index[0].start for shard in shards}))
        return results

    monkeypatch.setattr(LocalDevices, "map", watched)
    return counts


def on_one_device(prepared, weights, monkeypatch):
    monkeypatch.setattr(pipeline, "LocalDevices", lambda: LocalDevices(1))
    return pipeline.Pipeline(prepared.assets, weights)


def videos(prepared, seed):
    """Of both padded lengths, and more than one batch of the shorter."""
    random, width = np.random.default_rng(seed), sum(prepared.assets.facts.widths)
    for number, frames in enumerate([150, 0, *random.integers(1, 60, 10), 135]):
        rows = random.normal(size=(frames, width)).astype(np.float16)
        yield f"video {number}", Encoded(VisualTokens(rows), frames / 2 + 0.1)


def test_evaluation_uses_all_devices_and_gives_each_videos_own_events(
    prepared, weights, shares, monkeypatch
):
    model = OfflineModel(pipeline.Pipeline(prepared.assets, weights), None)
    assert isinstance(model, CaptionsInBatches)
    together = dict(model.caption_encoded(videos(prepared, 0)))
    assert set(shares) == {8}
    assert len({len(events) for events in together.values()}) > 2
    assert len({event.sentence for events in together.values() for event in events}) > 10

    compiled = _mapped._cache_size()
    again = OfflineModel(pipeline.Pipeline(prepared.assets, weights), None)
    assert dict(again.caption_encoded(videos(prepared, 1))) != together
    assert _mapped._cache_size() == compiled

    batches = len(shares) / 2
    shares.clear()
    model = OfflineModel(on_one_device(prepared, weights, monkeypatch), None)
    for name, video in videos(prepared, 0):
        [(_, alone)] = model.caption_encoded([(name, video)])
        assert [(e.start, e.end, e.sentence) for e in alone] == [
            (e.start, e.end, e.sentence) for e in together[name]
        ]
        assert [e.score for e in alone] == pytest.approx([e.score for e in together[name]], 1e-4)
    assert set(shares) == {1} and len(shares) > 3 * batches


def test_validation_uses_all_devices_and_gives_one_devices_scores(
    prepared, weights, shares, monkeypatch
):
    def scores(own):
        scorer, switches = Scorer(meteor=False), own.own.ensemble[1]
        return [
            measures.whole_system(own, prepared, scorer).scores,
            measures.true_proposals(own, prepared, scorer, switches),
            measures.proposals(own, prepared),
        ]

    together = scores(pipeline.Pipeline(prepared.assets, weights))
    assert set(shares) == {8} and together[0]["f1"] > 0
    alone = scores(on_one_device(prepared, weights, monkeypatch))
    assert together == [pytest.approx(own, nan_ok=True) for own in alone]
