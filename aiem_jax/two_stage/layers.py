"""The LSTM that every recurrent part of the system is made of."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from aiem_jax.nn.layers import Dense, weight
from aiem_jax.nn.products import matmul
from aiem_jax.nn.sharding import constrain

Loss = tuple[jax.Array, jax.Array]  # summed over a batch, and how many things were summed


class State(NamedTuple):
    hidden: jax.Array  # [..., H]
    cell: jax.Array


def lstm_step(cell: jax.Array, gates: jax.Array) -> State:
    """cell [..., H], gates [..., 4H]. It starts out inclined to remember."""
    enter, keep, show, new = jnp.split(gates, 4, -1)
    cell = jax.nn.sigmoid(keep + 1) * cell + jax.nn.sigmoid(enter) * jnp.tanh(new)
    hidden = jax.nn.sigmoid(show) * jnp.tanh(cell)
    return State(constrain(hidden, "batch"), constrain(cell, "batch"))


def matrix(module: nn.Module, name: str, rows: int, columns: int, wide: bool = False) -> jax.Array:
    """A kernel for use inside a scan, drawn and sharded as `Dense` would."""
    axes = ("embed", "mlp" if wide else None)
    return weight(module, name, (rows, columns), axes, (3 * rows) ** -0.5)


class Lstm(nn.Module):
    width: int

    @nn.compact
    def __call__(
        self, x: jax.Array, valid: jax.Array | None = None, first: jax.Array | None = None
    ) -> jax.Array:
        """x [B, T, D] -> hidden states [B, T, H], from the hidden state `first` [B, H] on.

        A step that is not `valid` [B, T] leaves the state as it was.
        """
        gates = Dense(4 * self.width, (None, "mlp"), name="input")(x)
        recurrent = matrix(self, "recurrent", self.width, 4 * self.width, wide=True)
        valid = jnp.ones(x.shape[:2], bool) if valid is None else valid

        def step(state: State, inputs: tuple[jax.Array, jax.Array]) -> tuple[State, jax.Array]:
            new = lstm_step(state.cell, inputs[0] + matmul(state.hidden, recurrent))
            new = jax.tree.map(lambda a, b: jnp.where(inputs[1][:, None], a, b), new, state)
            return new, new.hidden

        zeros = jnp.zeros((len(x), self.width))
        start = State(zeros if first is None else first, zeros)
        return jax.lax.scan(step, start, (gates.swapaxes(0, 1), valid.T))[1].swapaxes(0, 1)
