"""Lets the decoder copy: the words that were spoken in a span become likelier in its sentence.

Shapes: R spans, each with J spoken tokens, and T tokens that are being written.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from aiem_jax.nn.layers import Dense
from aiem_jax.online.trunk import delayed

NEIGHBOURS = (2, 1, 0, -1)  # a spoken token is known by those so many places before it
FIRST_BONUS, MOST_BONUS = 1.0, 15.0  # to a logit


class SpokenKeys(NamedTuple):
    tokens: jax.Array  # int32 [R, J], with -1 for none
    keys: jax.Array  # [R, J, width]


class Copying(nn.Module):
    width: int = 64

    def setup(self) -> None:
        self.around, self.key, self.query = (Dense(self.width) for _ in range(3))

    def keys(self, tokens: jax.Array, embedded: jax.Array) -> SpokenKeys:
        """From the tokens' embeddings [R, J, D]."""
        embedded *= (tokens >= 0)[..., None]
        x = self.around(jnp.concatenate([delayed(embedded, n) for n in NEIGHBOURS], -1))
        return SpokenKeys(tokens, x + self.key(jax.nn.gelu(x)))

    def __call__(self, logits: jax.Array, states: jax.Array, spoken: SpokenKeys) -> jax.Array:
        """logits [R, T, vocabulary] and the decoder's states [R, T, D] -> the same logits."""
        scores = jnp.einsum("rtw,rjw->rjt", self.query(states), spoken.keys).astype(jnp.float32)
        odds = jnp.exp(jnp.minimum(scores / self.width**0.5 + FIRST_BONUS, MOST_BONUS))
        odds *= (spoken.tokens >= 0)[..., None]

        def by_id(tokens: jax.Array, own: jax.Array) -> jax.Array:
            return jnp.zeros(logits.shape[:0:-1]).at[tokens].add(own).T

        return logits + jnp.log1p(jax.vmap(by_id)(spoken.tokens, odds))
