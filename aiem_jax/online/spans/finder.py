"""The network that finds spans: a trunk, and a head on it."""

from typing import Any

import flax.linen as nn
import jax

from aiem_jax.online.spans.head import Head, SpanHead
from aiem_jax.online.trunk import STRETCHES, Frames, FrameTrunk, SegmentTransformer


class SpanFinder(nn.Module):
    """Scores the spans of B videos of T frames. The last N frames are tried as ends."""

    longest: int = 96  # frames
    lengths: int = 32
    lookahead: int = 4
    width: int = 64
    layers: int = 3  # of convolutions
    span_width: int = 24
    dropout: float = 0.2
    segments: SegmentTransformer | None = None  # follows the convolutions
    head_class: type[Head] = SpanHead
    settings: Any = None  # the run's

    @property
    def reach(self) -> int:
        """The frames before a span's last one that its score depends on."""
        attended = self.segments.layers * (self.segments.window - 1) if self.segments else 0
        return self.longest + max(STRETCHES) + 2 ** (self.layers + 1) + attended

    @nn.nowrap
    def make_head(self, **where: Any) -> Head:
        sizes = self.longest, self.lengths, self.lookahead, self.span_width
        return self.head_class(*sizes, self.settings, **where)

    @nn.compact
    def __call__(self, frames: Frames, seen: jax.Array) -> tuple[jax.Array, Any]:
        """`seen` [B, N, J] gives J numbers of frames after each end, of at most `lookahead`.

        Returns the spans' logits [B, N, J, K] once so many later frames are seen, and each frame's
        logits [B, T, lookahead + 1] for an event having ended 0, 1, ... frames before it.
        """
        trunk = FrameTrunk(self.width, self.layers, self.dropout, self.segments, name="trunk")
        return self.make_head(name="head")(trunk(frames), frames, seen)
