"""How a stream's time tokens read the frames that they name.

Shapes: B videos, T tokens, and the F frames that the fine bins of their segments name. Fine bin j
of a segment that comes `offset` frames after the first one names frame offset + j.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

POINTER_WIDTH = 32


class Frames(NamedTuple):
    keys: jax.Array  # [B, F, POINTER_WIDTH]: what a time token's logit reads
    contents: jax.Array | None  # [B, F, D]: what an event's words read


def by_segment(frames: Frames | None, step: int, fine: int) -> Frames | None:
    """[B x S, fine, ...]: a row for each segment, where they are `step` frames apart."""

    def windows(array: jax.Array) -> jax.Array:
        offsets = np.arange(0, array.shape[1] - fine + 1, step)
        return jax.lax.collapse(array[:, offsets[:, None] + np.arange(fine)], 0, 2)

    return jax.tree.map(windows, frames)


def pointing(frames: Frames, queries: jax.Array, offsets: jax.Array, fine: int) -> jax.Array:
    """queries [B, T, POINTER_WIDTH], offsets [B, T] -> logits [B, T, fine]."""
    logits = jnp.einsum("btd,bfd->btf", queries, frames.keys, preferred_element_type=jnp.float32)
    return jnp.take_along_axis(logits, offsets[..., None] + jnp.arange(fine), -1)


def latest_spans(bins: jax.Array, sees: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The start and end bins [B, T] of each token's event, and whether both have been said.

    bins [B, K] holds the bin of each token so far, in order, and is negative on words.
    sees [B, T, K] says which of those are a token itself, or come before it in its own target.
    """
    slots = jnp.where(sees & (bins >= 0)[:, None], jnp.arange(bins.shape[1]), -1)
    end, count = slots.max(-1), (slots >= 0).sum(-1)
    start = jnp.where(slots < end[..., None], slots, -1).max(-1)
    said = (count > 0) & (count % 2 == 0)
    return jnp.take_along_axis(bins, start, 1), jnp.take_along_axis(bins, end, 1), said


def span_means(contents: jax.Array, first: jax.Array, after: jax.Array) -> jax.Array:
    """[B, T, D]: the mean of the frames from `first` [B, T] up to `after`, or `first` alone."""
    frame = jnp.arange(contents.shape[1])
    inside = (frame >= first[..., None]) & (frame < jnp.maximum(after, first + 1)[..., None])
    return (inside / inside.sum(-1, keepdims=True)) @ contents
