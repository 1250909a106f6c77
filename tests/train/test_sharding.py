import functools
import math

import flax.linen as nn
import jax
import numpy as np
import pytest

from aiem_jax.errors import AiemError
from aiem_jax.nn.layers import StackSpec
from aiem_jax.nn.vit import VitSpec
from aiem_jax.online.time_tokens.objective import Captioning, Frozen
from aiem_jax.settings import Settings
from aiem_jax.train import mesh as meshes
from aiem_jax.train.step import TrainStep
from tests.tiny_model import random_batch, random_index, random_params, tiny_model

pytestmark = pytest.mark.skipif(jax.device_count() != 8, reason="needs 8 devices")
VIT = VitSpec("clip", StackSpec(16, 1, 8, 32), 4, 8, 12, (0.5,) * 3, (0.5,) * 3)


def setup(shape, variant="video", **overrides):
    """The paper's model from pixels, or the stream model from stored tokens; both with dropout."""
    overrides = {"model__dropout": 0.1, "model__heads": 8, "model__segment_layers": 1, **overrides}
    model, ids = tiny_model(
        variant, mesh__shard_phrases_above=0 if shape != (1, 1, 1) else 99, **overrides
    )
    batch, mesh = random_batch(model, ids, size=8), meshes.make_mesh(shape)
    objective, frozen = Captioning(model), Frozen(random_index(model))
    if variant == "video":
        objective = Captioning(model, VIT)
        random = np.random.default_rng(0)
        vit = jax.tree.map(
            lambda a: random.normal(0, 0.3, a.shape).astype("f4"),
            nn.unbox(objective.abstract_vit()),
        )
        pixels = random.integers(256, size=(*batch.valid.shape, 8, 8, 3), dtype=np.uint8)
        frozen, batch = (
            frozen._replace(vit=vit),
            batch._replace(pooled=None, tokens=None, pixels=pixels),
        )
    stepper = TrainStep(objective, model.settings, mesh)
    params = meshes.place(random_params(model), stepper.layout.params)
    return (
        stepper,
        params,
        meshes.place(*objective.arrange(frozen, mesh)),
        meshes.place_batch(batch, mesh, 8),
    )


@functools.cache
def loss_and_gradients(shape, variant="video", **overrides):
    stepper, *arguments = setup(shape, variant, **overrides)
    (loss, count, _), gradients = jax.device_get(
        jax.jit(stepper.gradients)(*arguments, jax.random.key(0))
    )
    return jax.tree.map(lambda total: total / count, (loss, gradients))


def assert_same(mine, expected):
    assert max(np.abs(array).max() for array in jax.tree.leaves(expected[1])) > 1e-2
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-5, rtol=0), mine, expected)


@pytest.mark.parametrize(
    ("shape", "variant"),
    [
        pytest.param((2, 2, 2), "video", id="mixed"),
        pytest.param((8, 1, 1), "video", id="data", marks=pytest.mark.slow),
        pytest.param((1, 8, 1), "video", id="fsdp", marks=pytest.mark.slow),
        pytest.param((1, 1, 8), "video", id="tensor", marks=pytest.mark.slow),
        pytest.param((2, 2, 2), "stream", id="mixed stream", marks=pytest.mark.slow),
    ],
)
def test_every_mesh_gives_one_devices_loss_and_gradients(shape, variant):
    assert_same(loss_and_gradients(shape, variant), loss_and_gradients((1, 1, 1), variant))


@pytest.mark.slow
def test_accumulation_and_remat_change_nothing():
    plain = loss_and_gradients((1, 1, 1), "stream", model__dropout=0.0)
    assert_same(
        loss_and_gradients(
            (1, 2, 2), "stream", model__dropout=0.0, train__accumulate=4, compute__remat=True
        ),
        plain,
    )


@pytest.mark.slow
def test_bfloat16_compute_keeps_float32_weights_and_a_close_loss():
    loss, gradients = loss_and_gradients((1, 1, 1), "stream", compute__dtype="bfloat16")
    exact = loss_and_gradients((1, 1, 1), "stream")[0]
    assert {array.dtype for array in jax.tree.leaves(gradients)} == {np.dtype("f4")}
    assert loss != exact
    assert loss == pytest.approx(exact, rel=0.02)


def test_weights_are_really_sharded_from_the_start_and_after_a_step():
    stepper, _, frozen, batch = setup((1, 4, 2))
    state, votes = stepper.initial_state(), np.zeros(8, bool)

    def check(tree):
        large = {
            jax.tree_util.keystr(path): array.size // array.addressable_data(0).size
            for path, array in jax.tree.leaves_with_path(tree)
            if "block" in jax.tree_util.keystr(path) or "embedding" in jax.tree_util.keystr(path)
            if array.ndim == 2
        }
        assert large
        assert {name: pieces for name, pieces in large.items() if pieces != 8} == {}

    for tree in (state.params, state.optimizer, frozen.vit, frozen.phrases):
        check(tree)
    # Constraints on activations vanish silently if the mesh is not active while tracing.
    assert (
        stepper.step.lower(state, frozen, batch, votes).as_text().count("sharding_constraint") > 20
    )
    after, _ = stepper.step(state, frozen, batch, votes)
    check(after)
    assert all(array.is_deleted() for array in jax.tree.leaves(state.params)), "not donated"


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"mesh.data": 3}, "it has 3 devices, and there are 8"),
        ({"mesh.tensor": 8}, "mesh.tensor must divide 12"),
        ({"mesh.fsdp": 16}, "it has 16 devices"),
        ({"train.batch_size": 2}, r"train.batch_size \(2\) must be a multiple"),
        ({"train.batch_size": 3}, "This would: .*batch_size=4"),
    ],
)
def test_a_mesh_that_does_not_fit_is_refused_with_one_that_does(values, cause):
    settings, sizes = Settings().override(values), ([512, 768], [8, 12])
    with pytest.raises(AiemError, match=cause) as error:
        meshes.mesh_shape(settings, 8, *sizes)
    offered = (
        flag.removeprefix("--config.").split("=")
        for flag in str(error.value).split("This would: ")[1].split()
    )
    assert (
        math.prod(meshes.mesh_shape(settings.override({k: int(v) for k, v in offered}), 8, *sizes))
        == 8
    )
