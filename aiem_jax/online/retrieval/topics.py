"""Tells what each frame is about, by comparing it with the frequent training sentences."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from aiem_jax.online.reducer import Array
from aiem_jax.phrases.retrieval import normalize


class Topics(NamedTuple):
    """C sentences, with each fold's `SentenceMap`. The last fold leaves no video out."""

    background: Array  # []: the share of the background that is taken from a frame
    centre: Array  # [folds, P]
    whiten: Array  # [folds, P, P]
    keys: Array  # [folds, C, P]: unit rows, or zeros for a sentence that the fold has not seen
    embeddings: Array  # [C, Q]

    def __call__(
        self, features: jax.Array, background: jax.Array, folds: jax.Array, sharpness: float
    ) -> jax.Array:
        """features and background [B, T, P], folds [B] -> the expected embedding [B, T, Q]."""
        queries = features - self.background * background - self.centre[folds][:, None]
        keys = self.keys[folds]
        cosines = jnp.einsum("btp,bcp->btc", normalize(queries @ self.whiten[folds]), keys)
        logits = jnp.where(keys.any(-1)[:, None], sharpness * cosines, -1e9)
        return jax.nn.softmax(logits) @ self.embeddings
