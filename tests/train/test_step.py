"""The schedule, clipping, weight decay, noise and metrics, on a loss whose gradient is known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from aiem_jax.settings import Settings, Train
from aiem_jax.train.mesh import make_mesh
from aiem_jax.train.step import Loss, TrainStep, schedule


class Linear:
    """The gradient of the mean loss is the batch's mean, for each of the 16 weights."""

    def initial_params(self, key):
        return {"kernel": jnp.ones((3, 4)), "bias": jnp.ones(4)}

    def loss(self, params, frozen, batch, key):
        total = batch.sum() * (params["kernel"].sum() + params["bias"].sum())
        return Loss(total, len(batch), {"input": batch.mean(), "noise": jax.random.normal(key)})


def stepper_of(seed=0, **train):
    values = {"batch_size": 4, "warmup_steps": 0, "learning_rate": 0.1} | train
    settings = Settings(seed=seed).override({f"train.{key}": values[key] for key in values})
    return TrainStep(Linear(), settings, make_mesh((1, 1, 1)))


def one_step(batch, **train):
    stepper = stepper_of(**train)
    return stepper.step(stepper.initial_state(), None, np.float32(batch))


@pytest.mark.parametrize(("kind", "at_a_quarter"), [("cosine", 0.853553), ("linear", 0.75)])
def test_the_rate_warms_up_and_then_falls_to_zero(kind, at_a_quarter):
    train = Train(steps=109, warmup_steps=9, learning_rate=2.0, schedule=kind)
    rates = np.asarray(schedule(train)(np.arange(110))) / 2
    assert rates[:10] == pytest.approx(np.arange(1, 11) / 10)
    assert rates[[34, 59, 109]] == pytest.approx([at_a_quarter, 0.5, 0], abs=1e-5)
    assert (np.diff(rates[9:]) < 0).all()


def test_a_run_shorter_than_its_warm_up_spends_half_on_it():
    assert np.argmax(schedule(Train(steps=20, warmup_steps=5000))(np.arange(20))) == 10


@pytest.mark.parametrize(("value", "clipped"), [(0.25, 0.25), (100.0, 0.5)])
def test_the_mean_gradient_is_clipped_by_its_whole_norm(value, clipped):
    state, metrics = one_step([value] * 4, clip_norm=2.0)
    assert metrics.grad_norm == pytest.approx(4 * value)  # before clipping
    for moment in state.optimizer[0].mu.values():  # a tenth of the first gradient
        np.testing.assert_allclose(moment, clipped / 10, rtol=1e-5)


def test_matrices_decay_and_vectors_do_not():
    state, _ = one_step([0] * 4, weight_decay=0.5)
    np.testing.assert_allclose(state.params["kernel"], 1 - 0.1 * 0.5)
    np.testing.assert_array_equal(state.params["bias"], 1)


@pytest.mark.parametrize("parts", [1, 2])
def test_named_metrics_are_means_over_the_parts_of_a_batch(parts):
    metrics = one_step([1, 2, 3, 6], accumulate=parts)[1]
    assert (metrics.named["input"], metrics.loss, metrics.tokens) == (3, 48, 4)


def test_noise_follows_the_seed_and_the_step():
    def noises(stepper, **passed):
        state, drawn = stepper.initial_state(), []
        for _ in range(2):
            state, metrics = stepper.step(state, None, np.zeros(4, "f4"), **passed)
            drawn.append(float(metrics.named["noise"]))
        return drawn

    first, second = noises(stepper_of(0)), noises(stepper_of(1))
    assert len({*first, *second}) == 4
    assert noises(stepper_of(0), seed=1) == second


def test_after_compiling_ahead_nothing_is_compiled_again(caplog):
    stepper, batch = stepper_of(), jnp.zeros(4)
    stepper.compile(None, batch)
    with jax.log_compiles():
        stepper.step(stepper.initial_state(), None, batch)
        assert "Finished XLA compilation" not in caplog.text
        stepper.step(stepper.initial_state(), None, np.zeros(8, "f4"))
        assert "Finished XLA compilation" in caplog.text
