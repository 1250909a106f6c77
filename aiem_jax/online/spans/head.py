"""Heads, which score spans: how well would each one match a true event?

Shapes: B videos of T frames, the last N of which are tried as ends, each with K lengths.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from optax import sigmoid_binary_cross_entropy

from aiem_jax.nn.layers import Dense, weight
from aiem_jax.online.reducer import Array
from aiem_jax.online.trunk import Frames, delayed

# What a span's mean is compared with, as ranges of frames from its first frame, and from its last.
AROUND_START = ((-10, -3), (-3, -1), (-1, 0), (0, 1), (0, 3))
BEFORE_END = ((-2, 1), (0, 1))
NO_EVENT = -1000.0  # both times of a row that only pads the events


def span_lengths(count: int, longest: int) -> np.ndarray:
    """At most `count` lengths in frames: every short one, and then at a steady ratio."""
    lengths = [1]
    while len(lengths) < count and lengths[-1] < longest:
        ratio = (longest / lengths[-1]) ** (1 / (count - len(lengths)))
        lengths.append(max(lengths[-1] + 1, round(lengths[-1] * ratio)))
    return np.array(lengths)


def gains(starts: Array, ends: Array, event_starts: Array, event_ends: Array) -> Array:
    """A smooth form of the share of F1's tIoU thresholds that a span passes with an event."""
    xp = event_starts.__array_namespace__()
    shared = xp.minimum(ends, event_ends) - xp.maximum(starts, event_starts)
    union = xp.maximum(ends, event_ends) - xp.minimum(starts, event_starts)
    return ((shared / union - 0.2) / 0.8).clip(0, 1)


def row_means(values: jax.Array, counted: jax.Array) -> jax.Array:
    """[B, ...] -> [B]. A row's loss then depends on no other, however a batch is divided."""
    axes = tuple(range(1, values.ndim))
    return jnp.where(counted, values, 0).sum(axes) / jnp.maximum(counted.sum(axes), 1)


class Targets(NamedTuple):
    """What is true of B training crops. Frame t lasts from time t to time t + 1."""

    events: Array  # [B, M, 2]: starts and ends in frames, padded with times far before 0
    valid: Array  # bool [B, T], false after the video's end
    seen: Array  # int [B, T]: the later frames after which each end was scored
    labels: Array = None  # int [B, T], where frames are named: 0 for no event, -1 where not valid


class Head(nn.Module):
    """Subclass it, and write `__call__` and `loss`."""

    longest: int = 96  # frames
    lengths: int = 32
    lookahead: int = 4
    width: int = 24
    settings: Any = None  # the run's

    @property
    def span_lengths(self) -> np.ndarray:
        """[K]: the lengths that are scored, in frames."""
        return span_lengths(self.lengths, self.longest)

    def __call__(self, states: jax.Array, frames: Frames, seen: jax.Array) -> tuple[jax.Array, Any]:
        """The logits [B, N, J, K] of the spans that end with the last N of the states [B, T, D].

        `seen` [B, N, J] gives the numbers of later frames that each may read, of at most
        `lookahead`. The second result is anything else that `loss` needs.
        """
        raise NotImplementedError

    def loss(
        self, outputs: tuple[jax.Array, Any], targets: Targets
    ) -> tuple[jax.Array, Mapping[str, jax.Array]]:
        """Each crop's loss [B], and parts of it [B] to log. In training, N is T and J is 1."""
        raise NotImplementedError


class SpanHead(Head):
    """Scores a span from its length, its states, and how alike the frames in and around it are."""

    @nn.compact
    def __call__(self, states: jax.Array, frames: Frames, seen: jax.Array) -> tuple[jax.Array, Any]:
        """Also gives logits [B, T, lookahead + 1] that an event ended 0, 1, ... frames before."""
        spaces, waits = frames.directions(), np.arange(self.lookahead + 1)
        last = np.arange(states.shape[1])[-seen.shape[1] :]  # [N]
        first = np.maximum(last[:, None] + 1 - self.span_lengths, 0)  # [N, K]
        inside, after = zip(*(self._likeness(space, first, last) for space in spaces), strict=True)
        x = self._inside(states, first, last)
        x += Dense(self.width, name="likeness")(jnp.concatenate(inside, -1))

        # What later frames add: the state of the newest one, and the likeness of each so far.
        later = jnp.split(Dense(len(waits) * self.width, name="later")(states), len(waits), -1)
        shifted = jnp.stack([delayed(part, -wait) for wait, part in enumerate(later)], 2)
        newest = jax.nn.one_hot(seen, len(waits)) @ shifted[:, last[0] :]
        x = x[:, :, None] + newest[:, :, :, None]  # [B, N, J, K, width]
        if self.lookahead:
            is_seen = np.tile(waits[1:], len(spaces)) <= seen[..., None, None]
            likeness = jnp.concatenate(after, -1)[:, :, None] - 1
            x += Dense(self.width, name="after")(likeness * is_seen)
        logits = Dense(1, ("embed", None), name="score")(jax.nn.relu(x))[..., 0]
        ended = Dense(len(waits), ("embed", None), name="ended")(states)
        return logits - 2, ended - 2  # most spans and frames belong to no event

    @nn.nowrap
    def loss(
        self, outputs: tuple[jax.Array, Any], targets: Targets
    ) -> tuple[jax.Array, Mapping[str, jax.Array]]:
        (logits, ended), (events, valid, seen, _), keys = outputs, targets, self.settings.spans
        ends = np.arange(1, valid.shape[1] + 1)[:, None]  # [T, 1]
        starts = ends - self.span_lengths
        true_starts, true_ends = (events[:, :, None, None, edge] for edge in (0, 1))
        wanted = gains(starts, ends, true_starts, true_ends).max(1)
        counted = (starts >= 0) & valid[..., None] & (ends + seen[..., None] <= len(ends))
        span_loss = row_means(sigmoid_binary_cross_entropy(logits[:, :, 0], wanted), counted)

        distances = abs(ends - true_ends).min(1)  # [B, T, 1]
        near = jnp.exp(-0.5 * jnp.square(distances / keys.end_blur))
        wanted = jnp.concatenate([delayed(near, wait) for wait in range(self.lookahead + 1)], -1)
        end_loss = row_means(sigmoid_binary_cross_entropy(ended, wanted).mean(-1), valid)
        parts = {"span_loss": span_loss, "end_loss": end_loss}
        return keys.span_weight * span_loss + end_loss, parts

    def _inside(self, states: jax.Array, first: np.ndarray, last: np.ndarray) -> jax.Array:
        """[B, N, K, width]: from a span's length, and its first, inner and last states."""
        width, count, lengths = self.width, states.shape[1], self.span_lengths
        parts = jnp.split(Dense(5 * width, name="parts")(states), 5, -1)
        at_first, at_third, at_last, mean, peaks = parts
        # Half is a mean. Half is a sum of rare peaks, so that one cut in a long span still shows.
        is_mean = np.arange(width) < width // 2
        pooled = jnp.where(is_mean, mean, jax.nn.relu(peaks - 1))
        sums = jnp.pad(jnp.cumsum(pooled, 1), [(0, 0), (1, 0), (0, 0)])
        x = sums[:, last[0] + 1 :, None] - sums[:, first]
        x *= (lengths[:, None] ** np.where(is_mean, -1, -0.5)).astype(np.float32)
        # Spans of three frames or more read the second half, which adds the third frame.
        starts = jnp.concatenate([at_first, at_first + delayed(at_third, -2)], 1)
        x += starts[:, first + count * (lengths >= 3)] + at_last[:, last[0] :, None]
        size = np.log(lengths, dtype=np.float32)[:, None] - 2
        x += Dense(width, name="size")(jnp.c_[size, size**2 / 3])
        return x + weight(self, "lengths", (len(lengths), width), std=0)

    @nn.nowrap
    def _likeness(
        self, space: jax.Array, first: np.ndarray, last: np.ndarray
    ) -> tuple[jax.Array, jax.Array]:
        """Twice the cosine of each span's mean to the frames inside it and before it [B, N, K, 8],
        and to each frame after it [B, N, K, lookahead]."""
        sums = jnp.pad(jnp.cumsum(space, 1), [(0, 0), (1, 0), (0, 0)])  # [B, T + 1, d]
        after = last[:, None] + 1
        norms = jnp.sqrt(jnp.square(sums[:, after] - sums[:, first]).sum(-1, keepdims=True) + 0.1)

        def means(ranges: Sequence[tuple[int, int]]) -> jax.Array:
            """[B, T, ranges, d]"""
            frame = np.arange(space.shape[1])[:, None, None]
            low, high = np.clip(frame + np.array(ranges), 0, space.shape[1]).transpose(2, 0, 1)
            return (sums[:, high] - sums[:, low]) / np.diff(ranges).astype(np.float32)

        def dots(ranges: Sequence[tuple[int, int]], at: np.ndarray) -> jax.Array:
            # The sums are large beside their differences, so rounding would show.
            every = jnp.einsum("bid,btrd->bitr", sums, means(ranges), precision="highest")
            return 2 * (every[:, after, at] - every[:, first, at]) / norms

        at_start = dots(AROUND_START, first)
        # A span of one or two frames does not hold the three that the last of these reads.
        at_start = at_start.at[..., -1].multiply(after - first >= 3)
        following = itertools.pairwise(range(1, self.lookahead + 2))
        at_end, later = jnp.split(
            dots([*BEFORE_END, *following], last[:, None]), [len(BEFORE_END)], -1
        )
        coherence = 2 * norms / (after - first)[..., None].astype(np.float32)
        return jnp.concatenate([coherence, at_start, at_end], -1), later
