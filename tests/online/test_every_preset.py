"""What holds for every online preset, on its own batches of a tiny data set."""

import dataclasses
import functools
import json

import jax
import numpy as np
import pytest

from aiem_jax import Captioner, start_run
from aiem_jax.cli.main import main
from aiem_jax.data.order import Positions
from aiem_jax.media.video import Video
from aiem_jax.train import mesh as meshes
from aiem_jax.train.step import TrainStep
from tests.tiny_data import FPS
from tests.tiny_presets import ALIKE, DISTINCT
from tests.train.processes import logged
from tests.videos import write_video

NO_DROPOUT = {"model.dropout": 0.0, "model.input_dropout": 0.0}  # each part would draw its own


@pytest.mark.parametrize(("preset", "other"), ALIKE.items())
def test_a_preset_that_another_stands_for_is_the_same_model(presets, preset, other):
    assert presets.settings(preset).flat() == presets.settings(other).flat()


def loss_and_gradients(job, shape, accumulate=1):
    settings, mesh = job.settings, meshes.make_mesh(shape)
    train = dataclasses.replace(settings.train, accumulate=accumulate)
    stepper = TrainStep(job.objective, dataclasses.replace(settings, train=train), mesh)
    # Fresh adapters and some other weights are zero, which would hide the gradients before them.
    random = np.random.default_rng(0)
    params = jax.tree.map(
        lambda array: random.normal(0, 0.2, array.shape).astype("f4"), stepper.abstract.params
    )
    [rows] = job.batches(Positions(range(1), 8, range(8)))
    inputs = meshes.place(params, stepper.layout.params), job.frozen(mesh)
    (loss, count, _), gradients = jax.device_get(
        jax.jit(stepper.gradients)(*inputs, meshes.place_batch(rows, mesh, 8), jax.random.key(0))
    )
    return jax.tree.map(lambda total: total / count, (loss, gradients))


@pytest.mark.slow
@pytest.mark.skipif(jax.device_count() != 8, reason="needs 8 devices")
@pytest.mark.parametrize("preset", DISTINCT)
def test_a_mesh_and_accumulation_give_one_devices_gradients(presets, preset, tmp_path):
    changes = NO_DROPOUT | {"compute.dtype": "float32"}
    if presets.settings(preset).scores_spans:
        changes["spans.dropout"] = 0.0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("aiem_jax.online.system.OnlineSystem.compile_step", lambda *_: None)
        with start_run(presets.settings(preset, changes), presets.dataset(preset), tmp_path) as run:
            job = run.system.jobs[-1]  # the first stage of `base` is `small`
            expected = loss_and_gradients(job, (1, 1, 1))
            divided = loss_and_gradients(job, (2, 2, 2), accumulate=2)
    largest = max(np.abs(array).max() for array in jax.tree.leaves(expected[1]))
    assert largest > 1e-2
    close = functools.partial(np.testing.assert_allclose, atol=1e-4 * largest, rtol=1e-4)
    jax.tree.map(close, divided, expected)


@pytest.fixture(scope="module")
def trained(presets, tmp_path_factory):
    """The folder of a preset's run, which is given no mesh."""

    @functools.cache
    def train(preset):
        folder = tmp_path_factory.mktemp(preset)
        words = presets.command(preset, folder, {"data.store": presets.folder / "store"}, val=False)
        if presets.settings(preset).scores_spans:
            words.remove("--config.train.batch_size=8")
        assert main(words) == 0
        return folder

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("aiem_jax.metrics.scorer.has_java", lambda: False)
        yield train


@pytest.mark.slow
@pytest.mark.skipif(jax.device_count() != 8, reason="needs 8 devices")
@pytest.mark.parametrize("preset", ["small", "base", "large"])
def test_it_takes_steps_on_eight_devices_with_no_mesh_or_batch_flag(trained, preset):
    run = trained(preset)
    assert logged(run) == [1, 2, 3, 4] and np.isfinite(logged(run, "loss")).all()
    assert json.loads((run / "run.json").read_text())["settings"]["train"]["batch_size"] % 8 == 0
    assert min(logged(run, "gflops_per_second")) > 0


# A model of `caption_pretrain` describes single images, so it has no earlier and later.
@pytest.mark.slow
@pytest.mark.parametrize("preset", [name for name in DISTINCT if name != "caption_pretrain"])
def test_an_event_that_was_given_out_depends_on_no_later_picture(trained, preset, tmp_path):
    talkative = {"decode.silence": 0.9999}
    if spans := Captioner.load(trained(preset) / "model").model.settings.scores_spans:
        talkative |= {"decode.prior": 0.0} | ({} if preset == "base" else {"decode.naming": False})
    captioner = Captioner.load(trained(preset) / "model", config=talkative)
    random, cut, seconds = np.random.default_rng(0), 12, 20
    pictures = random.integers(256, size=(2, seconds * FPS, 2, 2, 3), dtype=np.uint8)
    pictures = pictures.repeat(16, 2).repeat(16, 3)
    pictures[1, : cut * FPS + 1] = pictures[0, : cut * FPS + 1]

    def given_out(number):
        """The events by the time of the cut, and the later ones."""
        path = tmp_path / f"{number}.mov"
        write_video(path, list(pictures[number]), fps=FPS, codec="png", pix_fmt="rgb24")
        events = [[], []]
        with Video(path) as video:
            for event in captioner.stream(video):
                events[video.position > cut].append(event)
        return events

    (early, late), (other_early, other_late) = given_out(0), given_out(1)
    assert early == other_early != []
    assert late != other_late
    assert max(e.given_at for e in early) <= cut + 1 and min(e.given_at for e in late) > cut
    if spans:
        delay = captioner.model.settings.spans.delay_seconds
        assert min(event.end for event in late) >= cut - delay
