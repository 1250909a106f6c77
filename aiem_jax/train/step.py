"""The train step: one donated `jax.jit` over a named mesh, for any objective."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from aiem_jax.nn.layers import Params
from aiem_jax.nn.sharding import constrain, on_mesh
from aiem_jax.settings import Settings, Train
from aiem_jax.train.mesh import shardings


class Objective(Protocol):
    def initial_params(self, key: jax.Array) -> Params:
        """Boxed with their logical axes."""

    def loss(
        self, params: Params, frozen: Any, batch: Any, key: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The loss summed over a batch, and how many things were summed."""


class State(NamedTuple):
    step: jax.Array  # how many have been taken
    params: Params
    optimizer: optax.OptState


class Metrics(NamedTuple):
    loss: jax.Array
    grad_norm: jax.Array
    learning_rate: jax.Array
    tokens: jax.Array
    stop: jax.Array  # whether any host has been asked to


def schedule(train: Train) -> optax.Schedule:
    """Linear warm-up, then decay to 0. A run shorter than its warm-up spends half on it."""
    warmup = train.warmup_steps if train.warmup_steps < train.steps else train.steps // 2
    rate, rest = train.learning_rate, train.steps - warmup
    rise = optax.linear_schedule(rate / (warmup + 1), rate, max(warmup, 1))
    linear = train.schedule == "linear"
    fall = (
        optax.linear_schedule(rate, 0, rest) if linear else optax.cosine_decay_schedule(rate, rest)
    )
    return optax.join_schedules([rise, fall], [warmup])


def make_optimizer(train: Train) -> optax.GradientTransformation:
    def decays(params: Params) -> Params:
        return jax.tree.map(lambda array: array.ndim > 1, params)

    return optax.adamw(schedule(train), b1=0.9, weight_decay=train.weight_decay, mask=decays)


class Stepper:
    """Knows the state's shapes and shardings before any of it exists."""

    def __init__(self, objective: Objective, settings: Settings, mesh: Mesh | AbstractMesh) -> None:
        self.objective, self.settings, self.mesh = objective, settings, mesh
        self.optimizer = make_optimizer(settings.train)
        boxed = jax.eval_shape(self._boxed_state, settings.seed)
        self.layout: State = shardings(boxed, mesh)
        self.abstract: State = jax.tree.map(
            lambda array, sharding: jax.ShapeDtypeStruct(
                array.shape, array.dtype, sharding=sharding
            ),
            nn.unbox(boxed),
            self.layout,
        )
        whole = NamedSharding(mesh, PartitionSpec())
        self.step: Callable[..., tuple[State, Metrics]] = jax.jit(
            self._step, out_shardings=(self.layout, whole), donate_argnums=0
        )

    def _boxed_state(self, seed: int) -> State:
        params = self.objective.initial_params(jax.random.key(seed))
        return State(jnp.int32(0), params, self.optimizer.init(params))

    def initial_state(self) -> State:
        """Made straight into place: no device ever holds more than its share."""
        make = jax.jit(lambda seed: nn.unbox(self._boxed_state(seed)), out_shardings=self.layout)
        return make(self.settings.seed)

    def gradients(
        self, params: Params, frozen: Any, batch: Any, key: jax.Array
    ) -> tuple[jax.Array, jax.Array, Params]:
        """The batch's summed loss, its count and its gradients, in `train.accumulate` parts."""
        parts = self.settings.train.accumulate
        of_part = functools.partial(
            jax.value_and_grad(self.objective.loss, has_aux=True), params, frozen
        )

        def add_part(total: Any, index: jax.Array) -> tuple[Any, None]:
            # Every `parts`-th row, so that each device keeps its own.
            part = jax.tree.map(
                lambda a: constrain(a.reshape(-1, parts, *a.shape[1:])[:, index], "batch"), batch
            )
            return jax.tree.map(jnp.add, total, of_part(part, jax.random.fold_in(key, index))), None

        with on_mesh(self.mesh):
            if parts == 1:
                (loss, count), gradients = of_part(batch, key)
            else:
                zeros = ((jnp.float32(0), jnp.float32(0)), jax.tree.map(jnp.zeros_like, params))
                (loss, count), gradients = jax.lax.scan(add_part, zeros, jnp.arange(parts))[0]
        return loss, count, gradients

    def _step(
        self, state: State, frozen: Any, batch: Any, stop_votes: jax.Array
    ) -> tuple[State, Metrics]:
        train = self.settings.train
        # The seed sets the weights and the data. Left out here, all seeds share a compiled step.
        key = jax.random.fold_in(jax.random.key(0), state.step)
        loss, count, gradients = self.gradients(state.params, frozen, batch, key)
        norm = optax.tree.norm(gradients) / count
        # The mean and the clipping are one factor, which saves a pass over every gradient.
        gradients = optax.tree.scale(jnp.minimum(1, train.clip_norm / norm) / count, gradients)
        updates, optimizer = self.optimizer.update(gradients, state.optimizer, state.params)
        params: Any = optax.apply_updates(state.params, updates)
        rate = jnp.asarray(schedule(train)(state.step))
        return State(state.step + 1, params, optimizer), Metrics(
            loss / count, norm, rate, count, stop_votes.any()
        )
