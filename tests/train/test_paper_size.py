"""The `youcook2` preset at its real size, with random weights."""

import flax.linen as nn
import jax
import numpy as np
import pytest

from aiem_jax.backbones.pretrained import configured_vit
from aiem_jax.config import load_settings
from aiem_jax.nn.runtime import Runtime
from aiem_jax.online.time_tokens.batch import Batch
from aiem_jax.online.time_tokens.configured import ConfiguredModel
from aiem_jax.online.time_tokens.objective import Captioning, Frozen
from aiem_jax.online.time_tokens.stage import sizes_of
from aiem_jax.phrases.retrieval import PhraseIndex
from aiem_jax.text.tokens import Packed, TokenIds, pack
from aiem_jax.train import mesh as meshes
from aiem_jax.train.step import TrainStep

IDS = TokenIds(49_408, 33)


def paper(*overrides):
    settings = load_settings("youcook2", overrides)
    model = ConfiguredModel(
        settings, sizes_of(settings, IDS, 56, 288), Runtime.of(settings.compute)
    )
    return Captioning(model, configured_vit(settings))


def inputs(objective, phrases):
    settings, random = objective.model.settings, np.random.default_rng(0)
    size, segments = settings.train.batch_size, settings.time.segments
    packed = pack([[IDS.first_time, IDS.first_time + 1, 7, 8, IDS.eos]] * segments, IDS, 288)
    image = random.integers(256, size=(462, 462, 3), dtype=np.uint8)
    batch = Batch(
        np.ones((size, segments, 1), bool),
        np.arange(size, dtype=np.int32),
        np.ones(size, bool),
        Packed(*np.stack([packed] * size, 1)),
        pixels=np.broadcast_to(image, (size, segments, 1, *image.shape)),
    )
    embeddings = random.standard_normal((phrases, 768), np.float32) / 768**0.5
    return PhraseIndex(
        embeddings, np.ones((phrases, 5), np.int32), np.full(phrases, -1, np.int32)
    ), batch


def test_the_preset_has_the_papers_sizes():
    objective = paper()
    parts = {
        **jax.eval_shape(objective.initial_params, jax.random.key(0)),
        "vit": objective.abstract_vit(),
    }
    millions = {
        name: sum(a.size for a in jax.tree.leaves(parts[name])) / 1e6
        for name in ("vit", "reducer", "segments", "decoder")
    }
    assert millions == pytest.approx(
        {"vit": 303, "reducer": 32, "segments": 32, "decoder": 128}, rel=0.04
    )
    assert objective.vit_spec.patches == 1089


@pytest.mark.slow
def test_the_preset_takes_real_steps_at_a_reduced_batch():
    objective = paper(
        "--config.train.batch_size=1", "--config.time.segments=2", "--config.train.warmup_steps=0"
    )
    mesh, (index, batch) = meshes.make_mesh((1, 1, 1)), inputs(objective, 30_000)
    random = np.random.default_rng(0)
    vit = jax.tree.map(
        lambda a: 0.02 * random.standard_normal(a.shape, np.float32),
        nn.unbox(objective.abstract_vit()),
    )
    frozen = meshes.place(*objective.arrange(Frozen(index, vit), mesh))
    stepper = TrainStep(objective, objective.model.settings, mesh)
    state, losses = stepper.initial_state(), []
    for _ in range(2):
        state, metrics = stepper.step(state, frozen, batch, np.zeros(1, bool))
        losses.append(float(metrics.loss))
    assert losses[0] == pytest.approx(np.log(IDS.size), abs=1)
    assert losses[1] < losses[0]
