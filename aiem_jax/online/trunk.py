"""The trunks, which give each moment a state from the moments up to it.

Shapes: B videos of S segments, or of T frames.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from aiem_jax.nn.attention import Mask
from aiem_jax.nn.layers import Dense, KeyValues, Norm, Transformer, dropout, standardize, weight
from aiem_jax.nn.runtime import Runtime
from aiem_jax.online.streams import split
from aiem_jax.phrases.retrieval import normalize

# Each frame is compared with the single frames so far back, and with the means of so many.
LAGS, STRETCHES = (1, 2, 3), (4, 8, 16)
COMPARED_COMPONENTS = 64  # the first ones, which have the most variance


class Memory(NamedTuple):
    """What a video carries from one segment to the next. Its size is fixed."""

    seen: jax.Array  # [B]: how many segments came before
    past: list[KeyValues] | None  # of the last few; None where a video is read all at once


class SegmentTransformer(nn.Module):
    """Tokens see their own segment and earlier ones."""

    width: int = 512
    layers: int = 8
    heads: int = 8
    mlp_width: int = 2816
    window: int = 16  # the segments that a token sees, its own included
    relative: bool = False  # positions are distances, so a video may be longer than the window
    causal: bool = True
    dropout: float = 0.0
    runtime: Runtime = Runtime()

    @nn.compact
    def __call__(
        self,
        x: jax.Array,
        memory: Memory,
        visual: int | None = None,
        valid: jax.Array | None = None,
    ) -> tuple[jax.Array, Memory]:
        """x [B, S, N, width], of whose N the first `visual` are not phrases -> the same shape.

        Where a video is read all at once, segments that are not `valid` [B, S] are hidden.
        """
        (batch, segments, slots, width), (seen, past) = x.shape, memory
        kept = 0 if past is None else self.window - 1
        key_segment = np.repeat(np.arange(-kept, segments), slots)
        back = key_segment[kept * slots :, None] - key_segment  # [Q, K], in segments

        mask: Mask | None = None
        if self.causal:
            mask = ((back >= 0) & (back < self.window))[None]
            if past is not None:
                mask = mask & (jnp.asarray(key_segment) >= -seen[:, None, None])
            if valid is not None:
                mask = mask & (valid[:, None, key_segment] | (back == 0))
        bias = None
        if self.relative:
            bias = self._relative_bias(back, slots, visual or slots)
        else:
            positions = weight(self, "positions", (self.window, 1, width), std=0.2)
            x += positions[seen[:, None] + np.arange(segments)].astype(x.dtype)

        shape = self.width, self.layers, self.heads, self.mlp_width
        stack = Transformer(*shape, dropout=self.dropout, runtime=self.runtime, name="stack")
        x, key_values = stack(x.reshape(batch, -1, width), past, mask=mask, bias=bias)
        x = Norm(name="norm")(x).reshape(batch, segments, slots, width)
        if past is not None:
            past = jax.tree.map(lambda array: array[:, :, segments * slots :], key_values)
        return x, Memory(seen + segments, past)

    def _relative_bias(self, back: np.ndarray, slots: int, visual: int) -> jax.Array:
        """[H, Q, K], by how many visual tokens a key lies before its query.

        The fused phrase token counts as its segment's last visual token.
        """
        slot = np.minimum(np.arange(back.shape[1]) % slots, visual - 1)
        offsets = back * visual + slot[: len(back), None] - slot
        every_offset = np.arange(1 - visual, self.window * visual)
        # Heads start out near-sighted to different degrees. The factor lets Adam move the table as
        # far in a few hundred steps as it moves the attention logits.
        slopes = 0.5 ** np.linspace(0, 7, self.heads)
        learned = 10 * weight(self, "relative_bias", (self.heads, len(every_offset)), std=0)
        table = learned - slopes[:, None] * np.abs(every_offset)
        return table[:, np.clip(offsets + visual - 1, 0, len(every_offset) - 1)]


class Frames(NamedTuple):
    """What the reducers make of each frame."""

    features: jax.Array  # [B, T, P]: the principal components of its embedding
    topics: jax.Array | None  # [B, T, Q]: the mean embedding of the sentences that it resembles
    valid: jax.Array  # [B, T], false before the video's start and after its end
    tokens: jax.Array | None = None  # [B, T, queries, D], from the learned reducer
    further: tuple[int, ...] = ()  # how many of the last features each further stream has

    def streams(self) -> list[jax.Array]:
        """The features [B, T, d] of each stream. The first is usually the ViT."""
        return split(self.features, self.further)

    def directions(self) -> list[jax.Array]:
        """Unit vectors [B, T, d] in each space in which frames are compared, or zeros."""
        spaces = [*(own[..., :COMPARED_COMPONENTS] for own in self.streams()), self.topics]
        return [normalize(space) * self.valid[..., None] for space in spaces if space is not None]


def delayed(x: jax.Array, frames: int) -> jax.Array:
    """[B, T, ...] -> each frame gets what came so many frames before it, or zeros."""
    padding = [(0, 0, 0), (frames, -frames, 0)] + [(0, 0, 0)] * (x.ndim - 2)
    return jax.lax.pad(x, jnp.zeros((), x.dtype), padding)


def convolved(
    module: nn.Module, x: jax.Array, valid: jax.Array, layers: int, rate: float, prefix: str = ""
) -> jax.Array:
    """x [B, T, D] after causal convolutions that become the `module`'s. `rate` is dropout's."""
    for layer in range(layers):
        y = jax.nn.gelu(Norm(name=f"{prefix}norm_{layer}")(x)) * valid
        taps = jnp.concatenate([delayed(y, tap * 2**layer) for tap in range(3)], -1)
        x += dropout(module, Dense(x.shape[-1], name=f"{prefix}convolution_{layer}")(taps), rate)
    return x


class FrameTrunk(nn.Module):
    """Causal convolutions, and then a segment transformer in which each frame is a segment.

    It reads mostly how alike frames are, which means the same in a video that it has never seen.
    """

    width: int = 64
    convolutions: int = 3
    dropout: float = 0.2
    segments: SegmentTransformer | None = None

    @nn.compact
    def __call__(self, frames: Frames) -> jax.Array:
        """[B, T, width]"""
        valid = frames.valid[..., None].astype(jnp.float32)
        x = Dense(self.width, name="changes")(self._changes(frames))
        # A network memorises its training videos by their content, so that starts out faint.
        x += 0.4 * Dense(self.width, name="content")(self._content(frames) * valid)
        if frames.tokens is not None:  # which learn, and so are memorised sooner still
            tokens = self._dropped(jax.lax.collapse(standardize(frames.tokens), 2, 4))
            x += 0.1 * Dense(self.width, name="tokens")(tokens * valid)
        x = convolved(self, x, valid, self.convolutions, self.dropout)
        if self.segments is not None:
            y = Dense(self.segments.width, name="to_segments")(standardize(x))[:, :, None]
            y, _ = self.segments(y, Memory(jnp.zeros(len(x), int), None), valid=frames.valid)
            y = Dense(self.width, name="from_segments")(y[:, :, 0])
            x += 0.3 * dropout(self, y, self.dropout)
        return Norm(name="norm")(x)

    @nn.nowrap
    def _changes(self, frames: Frames) -> jax.Array:
        """[B, T, n]: where the video starts and ends, and each frame's cosines to earlier ones."""
        valid = frames.valid[..., None].astype(jnp.float32)
        changes = [valid, 3 * (valid - delayed(valid, 1))]
        for space in frames.directions():
            sums = delayed(jnp.cumsum(space, 1), 1)
            earlier = [delayed(space, lag) for lag in LAGS]
            earlier += [normalize(sums - delayed(sums, count)) for count in STRETCHES]
            changes += [2 * (space * other).sum(-1, keepdims=True) for other in earlier]
        if frames.topics is not None:  # a mix of many topics is shorter than a sure one
            changes.append(jnp.sqrt(jnp.square(frames.topics).mean(-1, keepdims=True)) * 2 * valid)
        return jnp.concatenate(changes, -1)

    def _content(self, frames: Frames) -> jax.Array:
        content = [self._dropped(frames.features)]
        if frames.topics is not None:
            content.append(dropout(self, frames.topics, self.dropout))
        return jnp.concatenate(content, -1)

    def _dropped(self, x: jax.Array) -> jax.Array:
        """Some units drop out of all frames, or a mean over frames would bring them back."""
        kept = dropout(self, jnp.ones_like(x[:, :1]), self.dropout)
        return dropout(self, x * kept, min(0.5, 2.5 * self.dropout))
