"""The network that scores spans: how well would each one match a true event?

Shapes: B videos of T frames, the last N of which are tried as ends, each with K lengths.
It reads mostly how alike frames are, which means the same in a video that it has never seen.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from aiem_jax.nn.layers import Dense, Norm, dropout, weight
from aiem_jax.phrases.retrieval import normalize

LAGS, STRETCHES = (1, 2, 3), (4, 8, 16)  # frames that each frame is compared with: one, or a mean
# What a span's mean is compared with, as ranges of frames from its first frame, and from its last.
AROUND_START = ((-10, -3), (-3, -1), (-1, 0), (0, 1), (0, 3))
BEFORE_END = ((-2, 1), (0, 1))
COMPARED_WIDTH = 64  # the features come in order of their variance


class Frames(NamedTuple):
    features: jax.Array  # [B, T, P]
    topics: jax.Array | None  # [B, T, Q]: what retrieval takes each frame to be about
    valid: jax.Array  # [B, T], false before the video's start and after its end


def span_lengths(count: int, longest: int) -> np.ndarray:
    """At most `count` lengths in frames: every short one, and then at a steady ratio."""
    lengths = [1]
    while len(lengths) < count and lengths[-1] < longest:
        ratio = (longest / lengths[-1]) ** (1 / (count - len(lengths)))
        lengths.append(max(lengths[-1] + 1, round(lengths[-1] * ratio)))
    return np.array(lengths)


def delayed(x: jax.Array, frames: int) -> jax.Array:
    """[B, T, ...] -> each frame gets what came so many frames before it, or zeros."""
    padding = [(0, 0, 0), (frames, -frames, 0)] + [(0, 0, 0)] * (x.ndim - 2)
    return jax.lax.pad(x, jnp.zeros((), x.dtype), padding)


class SpanFinder(nn.Module):
    longest: int = 96  # frames
    lengths: int = 32
    lookahead: int = 4
    width: int = 64
    layers: int = 3
    span_width: int = 24
    dropout: float = 0.2

    @property
    def reach(self) -> int:
        """The frames before a span's last one that its score depends on."""
        return self.longest + max(STRETCHES) + 2 ** (self.layers + 1)

    @nn.compact
    def __call__(self, frames: Frames, seen: jax.Array) -> tuple[jax.Array, jax.Array]:
        """`seen` [B, N, J] gives J numbers of frames after each end, of at most `lookahead`.

        Returns the spans' logits [B, N, J, K] once so many later frames are seen, and each frame's
        logits [B, T, lookahead + 1] for an event having ended 0, 1, ... frames before it.
        """
        valid, lengths = frames.valid[..., None], span_lengths(self.lengths, self.longest)
        spaces = [frames.features[..., :COMPARED_WIDTH]]
        spaces += [] if frames.topics is None else [frames.topics]
        spaces = [normalize(space) * valid for space in spaces]
        states = self._states(frames, spaces)

        last = np.arange(states.shape[1])[-seen.shape[1] :]  # [N]
        first = np.maximum(last[:, None] + 1 - lengths, 0)  # [N, K]
        inside, after = zip(*(self._likeness(space, first, last) for space in spaces), strict=True)
        x = self._inside(states, first, last, lengths)
        x += Dense(self.span_width, name="likeness")(jnp.concatenate(inside, -1))

        # What later frames add: the state of the newest one, and the likeness of each so far.
        steps = np.arange(self.lookahead + 1)
        later = Dense(len(steps) * self.span_width, name="later")(states)
        shifted = [
            delayed(part, -step) for step, part in enumerate(jnp.split(later, len(steps), -1))
        ]
        newest = jax.nn.one_hot(seen, len(steps)) @ jnp.stack(shifted, 2)[:, last[0] :]
        x = x[:, :, None] + newest[:, :, :, None]  # [B, N, J, K, H]
        if self.lookahead:
            is_seen = np.tile(steps[1:], len(spaces)) <= seen[..., None, None]
            x += Dense(self.span_width, name="after")(
                (jnp.concatenate(after, -1)[:, :, None] - 1) * is_seen
            )
        logits = Dense(1, ("embed", None), name="score")(jax.nn.relu(x))[..., 0]
        ended = Dense(len(steps), ("embed", None), name="ended")(states)
        return logits - 2, ended - 2  # most spans and frames are no event's

    def _states(self, frames: Frames, spaces: Sequence[jax.Array]) -> jax.Array:
        """[B, T, width], from each frame and those before it."""
        valid = frames.valid[..., None].astype(jnp.float32)
        changes = [valid, 3 * (valid - delayed(valid, 1))]
        for space in spaces:
            sums = delayed(jnp.cumsum(space, 1), 1)
            earlier = [delayed(space, lag) for lag in LAGS]
            earlier += [normalize(sums - delayed(sums, count)) for count in STRETCHES]
            changes += [2 * (space * other).sum(-1, keepdims=True) for other in earlier]
        # The content is what a network memorises its training videos by, so it starts out faint,
        # and whole features drop out of a crop.
        kept = dropout(self, jnp.ones_like(frames.features[:, :1]), self.dropout)
        content = [dropout(self, frames.features * kept, min(0.5, 2.5 * self.dropout))]
        if frames.topics is not None:
            changes.append(jnp.sqrt(jnp.square(frames.topics).mean(-1, keepdims=True)) * 2 * valid)
            content.append(dropout(self, frames.topics, self.dropout))
        x = Dense(self.width, name="changes")(jnp.concatenate(changes, -1))
        x += 0.4 * Dense(self.width, name="content")(jnp.concatenate(content, -1) * valid)
        for layer in range(self.layers):
            y = jax.nn.gelu(Norm(name=f"norm_{layer}")(x)) * valid
            taps = jnp.concatenate([delayed(y, tap << layer) for tap in range(3)], -1)
            x += dropout(self, Dense(self.width, name=f"convolution_{layer}")(taps), self.dropout)
        return Norm(name="norm")(x)

    def _inside(
        self, states: jax.Array, first: np.ndarray, last: np.ndarray, lengths: np.ndarray
    ) -> jax.Array:
        """[B, N, K, H]: from a span's length, and its first, inner and last states."""
        width, count = self.span_width, states.shape[1]
        at_first, at_third, at_last, mean, peaks = jnp.split(
            Dense(5 * width, name="parts")(states), 5, -1
        )
        # Half is a mean. Half is a sum of rare peaks, so that one cut in a long span still shows.
        is_mean = np.arange(width) < width // 2
        frame = np.arange(count)
        within = (first[..., None] <= frame) & (frame <= last[:, None, None])
        pooled = jnp.where(is_mean, mean, jax.nn.relu(peaks - 1))
        x = jnp.einsum("nkt,bth->bnkh", within.astype(np.float32), pooled)
        x *= (lengths[:, None] ** np.where(is_mean, -1, -0.5)).astype(np.float32)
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
