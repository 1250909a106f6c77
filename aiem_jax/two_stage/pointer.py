"""The event sequence generation network (ESGN): a pointer network over the candidates.

The pointer's attention also reads a candidate's distance from the last pick. Targets are softened
by tIoU, and no candidate is picked twice.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from aiem_jax.nn.layers import Dense
from aiem_jax.nn.products import matmul
from aiem_jax.two_stage.layers import Loss, Lstm
from aiem_jax.two_stage.ranking import Candidates
from aiem_jax.two_stage.segments import Segments, padded

NEVER = -1e9


class Choices(NamedTuple):
    """A video's candidates, padded to a fixed number M."""

    features: np.ndarray  # [M, F]
    facts: np.ndarray  # [M, 5]: place and score
    spans: np.ndarray  # [M, 2], counted in segments
    valid: np.ndarray  # [M]

    @classmethod
    def of(cls, candidates: Candidates, video: Segments, length: int) -> "Choices":
        arrays = (
            candidates.features.astype(np.float32),
            np.c_[video.places(candidates.spans), 4 * candidates.scores - 2].astype(np.float32),
            (candidates.spans * video.count / video.duration).astype(np.float32),
            np.ones(len(candidates.spans), bool),
        )
        return cls(*(padded(array, length) for array in arrays))


class Pointer(nn.Module):
    width: int

    @nn.compact
    def __call__(self, choices: Choices, picked: jax.Array) -> jax.Array:
        """picked [B, S], then -1 -> log-probabilities [B, S + 1, M + 1] of each next pick.

        The last column ends the sequence. No candidate is picked twice.
        """
        width = self.width
        embedded = Dense(width, name="features")(jnp.asarray(choices.features))
        embedded = jax.nn.relu(embedded + Dense(width, name="facts")(jnp.asarray(choices.facts)))
        overview = Lstm(width, name="encoder")(embedded, jnp.asarray(choices.valid))[:, -1]

        # [B, S + 1, M]: the pick before each step. The first step has none.
        before = jnp.pad(jax.nn.one_hot(picked, embedded.shape[1]), [(0, 0), (1, 0), (0, 0)])
        states = Lstm(width, name="decoder")(matmul(before, embedded), first=overview)
        last = jnp.einsum("bsm,bme->bse", before, choices.spans, precision="highest")[:, :, None]
        spans = choices.spans[:, None]
        distances = jnp.arcsinh(jnp.concatenate([spans[..., :1] - last[..., 1:], spans - last], -1))
        mixed = jnp.tanh(
            Dense(width, name="keys")(embedded)[:, None]
            + Dense(width, name="query")(states)[:, :, None]
            + Dense(width, name="distances")(jnp.concatenate([distances, abs(distances)], -1))
        )
        logits = Dense(1, ("embed", None), name="point")(mixed)[..., 0]
        free = choices.valid[:, None] & (before.cumsum(1) == 0)
        end = Dense(1, ("embed", None), name="end")(states)
        # Sums of tanh start out small, and a choice among 80 needs sharp logits.
        return jax.nn.log_softmax(
            jnp.concatenate([jnp.where(free, 4 * logits, NEVER), 4 * end], -1)
        )

    def loss(self, choices: Choices, picked: jax.Array, targets: jax.Array) -> Loss:
        """targets [B, S + 1, M + 1]: a distribution for each step, and zeros after the end."""
        return -(targets * self(choices, picked)).sum(), targets.sum()
