import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from aiem_jax.backbones.pretrained import configured_vit
from aiem_jax.nn.vit import Vit
from aiem_jax.online.time_tokens.configured import ConfiguredModel
from aiem_jax.online.time_tokens.model import Aiem
from aiem_jax.online.time_tokens.stage import sizes_of
from aiem_jax.phrases.retrieval import retrieve
from aiem_jax.settings import Settings
from aiem_jax.text.tokens import Packed, TokenIds, pack
from tests.tiny_model import clip_of, random_batch, random_index, random_params, tiny_model

pytestmark = pytest.mark.usefixtures("exact_products")
FORMATS = pytest.mark.parametrize("variant", ["video", "stream"])


def logits_function(model):
    params, index = random_params(model), random_index(model)

    @jax.jit
    def logits(batch, index):
        found = retrieve(
            index, model.settings.retrieval, batch.pooled, batch.videos, batch.retrieves
        )
        return model.module.apply({"params": params}, clip_of(batch), found, batch.targets)

    return lambda batch, index=index: np.asarray(logits(batch, index))


def with_other_segments(batch, other, segments):
    def mixed(mine, theirs):
        mine = mine.copy()
        mine[:, segments] = theirs[:, segments]
        return mine

    pooled, tokens = jax.tree.map(mixed, (batch.pooled, batch.tokens), (other.pooled, other.tokens))
    return batch._replace(pooled=pooled, tokens=tokens)


@FORMATS
def test_later_frames_never_change_an_earlier_segment(variant):
    model, ids = tiny_model(variant)
    logits, batch = logits_function(model), random_batch(model, ids)
    segments, before = batch.targets.segments, logits(batch)
    for first in range(1, 6):
        after = logits(
            with_other_segments(batch, random_batch(model, ids, seed=1), slice(first, None))
        )
        earlier = (segments >= 0) & (segments < first)
        np.testing.assert_array_equal(after[earlier], before[earlier])
        assert np.abs(after - before)[segments == first].max() > 1e-3


@FORMATS
def test_earlier_frames_do_change_a_later_segment(variant):
    model, ids = tiny_model(variant)
    logits, batch = logits_function(model), random_batch(model, ids)
    changed = with_other_segments(batch, random_batch(model, ids, seed=1), slice(1))
    assert np.abs(logits(changed) - logits(batch))[batch.targets.segments == 2].max() > 1e-3


def test_the_modules_defaults_are_the_papers_preset():
    settings = Settings()
    sizes = sizes_of(settings, TokenIds(49_408, 33), 56, 160)
    assert ConfiguredModel(settings, sizes).module == Aiem()
    assert configured_vit(settings) == Vit().spec


@pytest.mark.parametrize(
    ("variant", "dtype"),
    [pytest.param("video", "float32", marks=pytest.mark.slow), ("stream", "bfloat16")],
)
def test_the_model_works_under_jvp_and_vmap(variant, dtype):
    model, ids = tiny_model(
        variant,
        compute__dtype=dtype,
        model__dropout=0.1,
        model__segment_layers=1,
        retrieval__prefix_k=0,
        retrieval__fusion_k=0,
    )
    batch, points = random_batch(model, ids), [random_params(model, seed) for seed in range(2)]

    def mean_logit(params):
        rngs = {"dropout": jax.random.key(0)}
        logits = model.module.apply(
            {"params": params}, clip_of(batch), None, batch.targets, rngs=rngs
        )
        return jnp.square(logits).mean()

    @jax.jit
    def slopes(points):
        forward = jax.vmap(lambda point: jax.jvp(mean_logit, [point], [point])[1])(points)
        last = jax.tree.map(lambda array: array[1], points)
        return forward[1], optax.tree.vdot(jax.grad(mean_logit)(last), last)

    forward, backward = slopes(jax.tree.map(lambda *arrays: jnp.stack(arrays), *points))
    assert abs(backward) > 0.1
    assert float(forward) == pytest.approx(
        float(backward), rel=1e-4 if dtype == "float32" else 0.05
    )


def test_the_global_model_sees_the_whole_video():
    model, ids = tiny_model(time__online=False)
    logits, batch = logits_function(model), random_batch(model, ids)
    changed = with_other_segments(batch, random_batch(model, ids, seed=1), slice(5, None))
    assert np.abs(logits(changed) - logits(batch))[:, 0].max() > 1e-3


def test_a_packed_target_sees_no_other_segments_target():
    model, ids = tiny_model()
    logits, batch = logits_function(model), random_batch(model, ids, size=1)
    event = [ids.first_time, ids.first_time + 1, 3, 4, ids.eos]

    def of_last_segment(others):
        targets = Packed(*np.array(pack([others] * 5 + [event], ids, 48))[:, None])
        return logits(batch._replace(targets=targets))[targets.segments == 5]

    np.testing.assert_allclose(of_last_segment(event), of_last_segment([ids.eos]), atol=1e-5)


@pytest.mark.parametrize("use", [{}, {"retrieval__prefix_k": 0}, {"retrieval__fusion_k": 0}])
def test_phrases_reach_only_the_examples_that_retrieve(use):
    model, ids = tiny_model(**use)
    logits, batch = logits_function(model), random_batch(model, ids)
    assert batch.retrieves.tolist() == [True, False]
    change = np.abs(logits(batch, random_index(model, seed=1)) - logits(batch, random_index(model)))
    change = change * (batch.targets.segments >= 0)[..., None]
    assert change[0].max() > 1e-3
    assert change[1].max() == 0


@FORMATS
def test_reading_segment_by_segment_equals_reading_all_at_once(variant):
    model, ids = tiny_model(variant)
    params, batch = random_params(model), random_batch(model, ids, size=1)
    index = jax.device_put(random_index(model))

    @jax.jit
    def read(clip, memory):
        found = retrieve(
            index, model.settings.retrieval, clip.pooled, batch.videos, batch.retrieves
        )
        return model.module.apply({"params": params}, clip, found, memory, method="encode")

    whole, _ = read(clip_of(batch), model.empty_memory(1, cached=False))
    memory = start = model.empty_memory(1, cached=True)
    for segment in range(6):  # twice the stream's window
        one, memory = read(clip_of(batch, slice(segment, segment + 1)), memory)
        for mine, theirs in zip(one, whole, strict=True):
            np.testing.assert_allclose(mine[0], theirs[segment], atol=1e-4)
        assert jax.tree.map(np.shape, memory) == jax.tree.map(np.shape, start)
