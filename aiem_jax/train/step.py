"""The train step: one donated `jax.jit` over a named mesh, for any objective."""

import functools
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from aiem_jax import extensions
from aiem_jax.nn.layers import Params
from aiem_jax.nn.runtime import WIDE_VECTORS
from aiem_jax.nn.sharding import constrain, on_mesh
from aiem_jax.settings import Settings, Train
from aiem_jax.train.mesh import shardings

# XLA would compile and time many kernels of its own for each product, and cuBLAS's are as fast.
GPU_OPTIONS = {"xla_gpu_enable_triton_gemm": False}


class Loss(NamedTuple):
    """The step minimises `total / weight`, each summed over the parts of a batch."""

    total: jax.Array
    weight: jax.Array  # how many things were summed, such as tokens
    metrics: Mapping[str, jax.Array] = {}  # scalars by name, which are logged beside the loss


class Objective(Protocol):
    def initial_params(self, key: jax.Array) -> Params:
        """Boxed with their logical axes."""

    def loss(
        self, params: Params, frozen: Any, batch: Any, key: jax.Array
    ) -> Loss | tuple[jax.Array, jax.Array]:
        """Of a batch. `key` is new at each step. Without metrics, a plain pair will do."""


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
    named: Mapping[str, jax.Array]  # the loss's own


def schedule(train: Train) -> optax.Schedule:
    """Linear warm-up, then decay to 0. The warm-up takes at most half of a run."""
    warmup = min(train.warmup_steps, train.steps // 2)
    rate, rest = train.learning_rate, train.steps - warmup
    rise = optax.linear_schedule(rate / (warmup + 1), rate, max(warmup, 1))
    linear = train.schedule == "linear"
    fall = (
        optax.linear_schedule(rate, 0, rest) if linear else optax.cosine_decay_schedule(rate, rest)
    )
    return optax.join_schedules([rise, fall], [warmup])


def make_optimizer(train: Train) -> optax.GradientTransformation:
    """AdamW on the schedule of `settings.train`. Vectors do not decay, and it does not clip."""

    def decays(params: Params) -> Params:
        return jax.tree.map(lambda array: array.ndim > 1, params)

    return optax.adamw(schedule(train), b1=0.9, weight_decay=train.weight_decay, mask=decays)


def _with_slower_decoder(updates: Any, share: float) -> Params:
    """A pretrained text transformer would forget what it knows at the rate that new parts need."""
    text = optax.tree.scale(share, updates["decoder"]["text"])
    return updates | {"decoder": updates["decoder"] | {"text": text}}


class TrainStep:
    """Knows the state's shapes and shardings before any of it exists."""

    def __init__(self, objective: Objective, settings: Settings, mesh: Mesh | AbstractMesh) -> None:
        self.objective, self.settings, self.mesh = objective, settings, mesh
        self.loss: Callable[..., Any] = objective.loss
        if settings.train.loss:
            own = extensions.losses[settings.train.loss]
            self.loss = functools.partial(own, objective, settings)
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
        self.step = jax.jit(
            self._step,
            out_shardings=(self.layout, whole),
            donate_argnums=0,
            compiler_options=GPU_OPTIONS if jax.default_backend() == "gpu" else WIDE_VECTORS,
        )
        self._initial_state = jax.jit(
            lambda seed: nn.unbox(self._boxed_state(seed)), out_shardings=self.layout
        )

    def _boxed_state(self, seed: int) -> State:
        params = self.objective.initial_params(jax.random.key(seed))
        return State(jnp.int32(0), params, self.optimizer.init(params))

    def initial_state(self) -> State:
        """Made straight into place: no device ever holds more than its share."""
        return self._initial_state(self.settings.seed)

    def compile(self, frozen: Any, batch: Any, *rest: Any) -> None:
        """Compiles the step and `initial_state` side by side, since each takes a GPU a minute."""
        step = self.step.lower(self.abstract, frozen, batch, *rest)
        initial_state = self._initial_state.lower(self.settings.seed)
        with ThreadPoolExecutor(1) as thread:
            started = thread.submit(initial_state.compile)
            step.compile()
            started.result()

    def gradients(
        self, params: Params, frozen: Any, batch: Any, key: jax.Array
    ) -> tuple[Loss, Params]:
        """The batch's loss and the gradients of its total, in `train.accumulate` parts."""
        parts = self.settings.train.accumulate

        def of_part(part: Any, key: jax.Array) -> tuple[Loss, Params]:
            def total(params: Params) -> tuple[jax.Array, Loss]:
                loss = Loss(*self.loss(params, frozen, part, key))
                shares = {name: jnp.float32(value) / parts for name, value in loss.metrics.items()}
                return loss.total, Loss(loss.total, jnp.float32(loss.weight), shares)

            gradients, loss = jax.grad(total, has_aux=True)(params)
            return loss, gradients

        @jax.jit  # so that it is traced once, for its shapes and for the scan
        def at(index: jax.Array) -> tuple[Loss, Params]:
            def rows(array: jax.Array) -> jax.Array:
                """Every `parts`-th row, so that each device keeps its own."""
                by_part = array.reshape(len(array) // parts, parts, *array.shape[1:])
                return constrain(by_part[:, index], "batch")

            return of_part(jax.tree.map(rows, batch), jax.random.fold_in(key, index))

        def add(sums: Any, index: jax.Array) -> tuple[Any, None]:
            return jax.tree.map(jnp.add, sums, at(index)), None

        with on_mesh(self.mesh):
            if parts == 1:
                return of_part(batch, key)
            zeros = jax.tree.map(jnp.zeros_like, at.eval_shape(jnp.int32(0)))
            return jax.lax.scan(add, zeros, jnp.arange(parts))[0]

    def _step(
        self, state: State, frozen: Any, batch: Any, stop_votes: Any = False, seed: Any = None
    ) -> tuple[State, Metrics]:
        """Passing `seed` lets all seeds share a compiled step. It is the settings' by default."""
        train, seed = self.settings.train, self.settings.seed if seed is None else seed
        key = jax.random.fold_in(jax.random.key(seed), state.step)
        (total, count, named), gradients = self.gradients(state.params, frozen, batch, key)
        norm = optax.tree.norm(gradients) / count
        # The mean and the clipping are one factor, which saves a pass over every gradient.
        gradients = optax.tree.scale(jnp.minimum(1, train.clip_norm / norm) / count, gradients)
        updates, optimizer = self.optimizer.update(gradients, state.optimizer, state.params)
        if (share := self.settings.decoder.rate_share) != 1:
            updates = _with_slower_decoder(updates, share)
        params: Any = optax.apply_updates(state.params, updates)
        rate = jnp.asarray(schedule(train)(state.step))
        metrics = Metrics(total / count, norm, rate, count, jnp.any(stop_votes), named)
        return State(state.step + 1, params, optimizer), metrics
