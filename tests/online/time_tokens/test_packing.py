from types import SimpleNamespace

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aiem_jax.config import load_settings
from aiem_jax.data.annotations import read_annotations
from aiem_jax.data.order import Order
from aiem_jax.data.splits import Item
from aiem_jax.events import Event
from aiem_jax.online.time_tokens import flops
from aiem_jax.online.time_tokens.batch import Batch
from aiem_jax.online.time_tokens.configured import ConfiguredModel
from aiem_jax.online.time_tokens.examples import Examples
from aiem_jax.online.time_tokens.objective import Captioning, Frozen
from aiem_jax.online.time_tokens.sampler import Sampler
from aiem_jax.online.time_tokens.stage import sizes_of
from aiem_jax.phrases.retrieval import PhraseIndex
from aiem_jax.text import packing
from aiem_jax.text.targets import usable
from aiem_jax.text.time_tokens import time_format
from aiem_jax.text.tokens import TokenIds
from aiem_jax.text.vocabulary import Vocabulary
from aiem_jax.train.mesh import make_mesh, place_batch
from aiem_jax.train.step import TrainStep
from benchmarks.speed_workload import ROW_LENGTHS
from tests.tiny_model import random_batch, random_index, random_params, tiny_model

LETTERS = Vocabulary.learn([], 256, 33)
YOUCOOK2 = "youcook2/youcookii_annotations_trainval.json"


def sampler_of(settings, videos, vocabulary):
    items = [
        Item(str(n), SimpleNamespace(duration=duration), tuple(events))
        for n, (events, duration) in enumerate(videos)
    ]
    return Sampler(Examples(settings, vocabulary), items, Order([len(items)], [1], settings.seed))


def stacked(rows):
    return jax.tree.map(lambda *each: np.stack(each), *rows)


def targets_of(row):
    return [row.labels[row.segments == n].tolist() for n in range(row.segments.max() + 1)]


@given(st.lists(st.integers(0, 5), max_size=9), st.sampled_from([1, 2]), st.integers(0, 99))
def test_every_batch_of_a_run_holds_all_its_events_at_one_length(counts, parts, seed):
    values = {"train.batch_size": 8, "train.accumulate": parts, "train.steps": 5, "seed": seed}
    settings = load_settings("youcook2").override({**values, "time.segments": 4})
    videos = [
        ([Event(n, n + 1, "x" * (1 + (n + seed) % 7)) for n in range(count)], count + 1.0)
        for count in [30, *counts, 0, 1, 1, 2, 2, 3, 3]
    ]
    sampler = sampler_of(settings, videos, LETTERS)
    assert sampler.balances
    for step in range(5):
        items, examples = zip(*sampler.rows(step, 8, range(8)), strict=True)
        for group in packing.groups(8, parts):
            rows = [examples[slot].targets for slot in group]
            assert {len(row.labels) for row in rows} == {sampler.lengths.packed}
            found = [
                pair for row in rows for pair in zip(row.prefixes, targets_of(row), strict=True)
            ]
            own = [sampler.timelines[int(items[slot].id)] for slot in group]
            whole = [t for v in own for t in sampler.examples.draw(v, np.random.default_rng())[1]]
            assert sorted(found) == list(enumerate(whole))
        [(_, one_hosts)] = sampler.rows(step, 8, [5])
        np.testing.assert_array_equal(one_hosts.targets.labels, examples[5].targets.labels)


@pytest.mark.slow
def test_balanced_targets_give_the_same_gradients_on_a_mesh_and_in_parts(monkeypatch):
    monkeypatch.setattr(packing, "LARGEST_GROUP", 4)
    model, ids = tiny_model(train__batch_size=16, train__accumulate=2, decoder__layers=1)
    batch, mesh = random_batch(model, ids, 16), make_mesh((2, 2, 2))
    videos = [targets_of(jax.tree.map(lambda a, n=n: a[n], batch.targets)) for n in range(16)]
    rows = {}
    for group in packing.groups(16, 2):
        rows |= zip(group, packing.pack_group([videos[n] for n in group], ids, 32), strict=True)
    balanced = batch._replace(targets=stacked(rows[n] for n in range(16)))
    gradients = jax.jit(TrainStep(Captioning(model), model.settings, mesh).gradients)
    params, frozen = jax.device_get(random_params(model)), Frozen(random_index(model))
    plain, ours = (
        gradients(params, frozen, place_batch(own, mesh, 16), jax.random.key(0))
        for own in (batch, balanced)
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-3), plain, ours)


def real_videos(shared, file, settings):
    [annotated] = read_annotations(shared / "data/annotations" / file, "train")
    videos = [(usable(v.events, v.duration), v.duration) for v in annotated.values()]
    # CLIP's tokenizer needs a download. One learned here also gives about a token for each word.
    ids = TokenIds(49_408, time_format(settings.time).bins)
    texts = [event.sentence for events, _ in videos for event in events]
    return videos, ids, Vocabulary.learn(texts, ids.text, ids.bins)


@pytest.mark.slow
def test_the_speed_benchmark_packs_its_rows_as_training_does(shared):
    settings = load_settings("youcook2")
    videos, _, vocabulary = real_videos(shared, YOUCOOK2, settings)
    for size, length in ROW_LENGTHS.items():
        own = settings.override({"train.batch_size": size})
        assert sampler_of(own, videos, vocabulary).lengths.packed == length


@pytest.mark.slow
@pytest.mark.parametrize("file", ["activitynet/train.json", YOUCOOK2])
def test_the_papers_step_executes_little_more_than_the_useful_flops(shared, file):
    settings = load_settings(file.partition("/")[0])
    videos, ids, vocabulary = real_videos(shared, file, settings)
    sampler = sampler_of(settings, videos, vocabulary)
    sizes = sizes_of(settings, ids, sampler.lengths.target, sampler.lengths.packed)
    model, size = ConfiguredModel(settings, sizes), settings.train.batch_size
    stepper = TrainStep(Captioning(model), settings, make_mesh((1, 1, 1)))
    clip = model.clip_shapes(size, settings.time.segments)
    _, targets, coins = stacked(example for _, example in sampler.rows(0, size, range(size)))
    batch = Batch(clip.valid, np.zeros(size, np.int32), coins, targets, clip.pooled, clip.tokens)
    index = PhraseIndex(
        np.zeros((30_000, 768), "f4"), np.ones((30_000, 5), "i4"), np.zeros(30_000, "i4")
    )
    lowered = stepper.step.lower(stepper.abstract, Frozen(index), batch, np.zeros(1, bool))
    tokens = np.sum(sampler.lengths.segments, 1)
    useful = flops.step_flops(settings, sizes, size * tokens.mean())
    ratio = lowered.cost_analysis()["flops"] / useful
    print(f"{ratio:.3f}: rows of {sizes.packed_length} for {tokens.mean():.0f} to {tokens.max()}")
    assert 1 < ratio <= 1.15 and not sampler.lengths.dropped
