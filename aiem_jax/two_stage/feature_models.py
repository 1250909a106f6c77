"""The two models that learn feature sets from concepts (section 3.1).

Each feature set is scaled to a root mean square of 1. The concept predictor has one hidden layer.
The LSTM learns only inside events.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from optax import sigmoid_binary_cross_entropy

from aiem_jax.nn.layers import Dense, dropout
from aiem_jax.two_stage.layers import Loss, Lstm

RARE = -4.0  # added to each logit, since most concepts are absent from most events


class ConceptPredictor(nn.Module):
    """Gives the semantic set: each segment's probability of each concept."""

    width: int
    concepts: int
    dropout: float

    @nn.compact
    def logits(self, rows: jax.Array) -> jax.Array:
        """[B, T, D] -> [B, T, concepts]"""
        hidden = jax.nn.relu(Dense(self.width, name="hidden")(dropout(self, rows, self.dropout)))
        return Dense(self.concepts, ("embed", None), name="concepts")(hidden) + RARE

    def __call__(self, rows: jax.Array) -> jax.Array:
        return jax.nn.sigmoid(self.logits(rows))

    def loss(self, instances: jax.Array, labels: jax.Array) -> Loss:
        """An event's segments [B, K, D] have a concept [B, concepts] if any one of them has."""
        losses = sigmoid_binary_cross_entropy(self.logits(instances).max(1), labels)
        return losses.sum(), jnp.float32(len(labels))


class ContextLstm(nn.Module):
    """Gives the context set: its hidden state at each segment."""

    width: int
    concepts: int
    dropout: float

    def setup(self) -> None:
        self.lstm = Lstm(self.width)
        self.head = Dense(self.concepts, ("embed", None))

    def __call__(self, rows: jax.Array) -> jax.Array:
        """[B, T, D] -> [B, T, H]"""
        return self.lstm(dropout(self, rows, self.dropout))

    def loss(self, rows: jax.Array, labels: jax.Array, counted: jax.Array) -> Loss:
        """A segment in an event (`counted` [B, T]) has that event's concepts [B, T, concepts]."""
        logits = self.head(self(rows)) + RARE
        losses = sigmoid_binary_cross_entropy(logits, labels.astype(jnp.float32)).sum(-1)
        return (losses * counted).sum(), jnp.maximum(counted.sum(dtype=jnp.float32), 1)
