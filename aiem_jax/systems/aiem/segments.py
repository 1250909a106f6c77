"""The segment transformer: tokens see their own segment and earlier ones."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from aiem_jax.nn.attention import Mask
from aiem_jax.nn.layers import KeyValues, Norm, Runtime, Stack, StackSpec, weight
from aiem_jax.settings import Settings


def remembered_segments(settings: Settings) -> int:
    time = settings.time
    return (time.window if time.format == "stream" else time.segments) - 1


class SegmentTransformer(nn.Module):
    settings: Settings
    runtime: Runtime

    @nn.compact
    def __call__(
        self, x: jax.Array, past: list[KeyValues] | None, seen: jax.Array | int
    ) -> tuple[jax.Array, list[KeyValues]]:
        """x [B, S, M, D] follows `seen` segments, of which `past` holds the last few.

        Returns [B, S, M, D], and the next `past` if one was given.
        """
        model, time = self.settings.model, self.settings.time
        batch, segments, slots, width = x.shape
        kept = 0 if past is None else remembered_segments(self.settings)
        key_segment = np.repeat(np.arange(-kept, segments), slots)
        back = key_segment[kept * slots :, None] - key_segment  # [Q, K], in segments

        mask: Mask | None = None
        if time.online:
            mask = ((back >= 0) & (back <= remembered_segments(self.settings)))[None]
            if past is not None:
                mask = mask & (jnp.asarray(key_segment) >= -seen)
        bias = None
        if time.format == "stream":
            bias = self._relative_bias(back, slots)
        else:
            positions = weight(self, "positions", (time.segments, 1, width), std=0.2)
            x += jax.lax.dynamic_slice_in_dim(positions, seen, segments).astype(x.dtype)

        spec = StackSpec(width, model.segment_layers, model.heads, model.mlp_width)
        stack = Stack(spec, self.runtime, name="stack")
        x, every_seen = stack(x.reshape(batch, -1, width), past, mask=mask, bias=bias)
        x = Norm(name="norm")(x).reshape(batch, segments, slots, width)
        return x, jax.tree.map(lambda array: array[:, :, segments * slots :], every_seen)

    def _relative_bias(self, back: np.ndarray, slots: int) -> jax.Array:
        """[H, Q, K], by how many visual tokens a key lies before its query.

        The fused phrase token counts as its segment's last visual token.
        """
        heads, window = self.settings.model.heads, self.settings.time.window
        visual = slots - (self.settings.retrieval.fusion_k > 0)
        slot = np.minimum(np.arange(back.shape[1]) % slots, visual - 1)
        offsets = back * visual + slot[: len(back), None] - slot
        every_offset = np.arange(1 - visual, window * visual)
        # Heads start out near-sighted to different degrees. The factor lets Adam move the table as
        # far in a few hundred steps as it moves the attention logits.
        slopes = 0.5 ** np.linspace(0, 7, heads)
        learned = 10 * weight(self, "relative_bias", (heads, len(every_offset)), std=0)
        table = learned - slopes[:, None] * np.abs(every_offset)
        return table[:, np.clip(offsets + visual - 1, 0, len(every_offset) - 1)]
