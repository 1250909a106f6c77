"""The network that names frames. Shapes: B videos of T frames, S streams, and C labels."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from aiem_jax.nn.layers import Dense, Norm, dropout, log_probs_of, standardize
from aiem_jax.online.spans.head import row_means
from aiem_jax.online.trunk import Frames, convolved, delayed

# The namer learns this many times faster than the other networks. Adam's steps do not depend on a
# weight's size, so its weights are stored divided by this.
HASTE = 2
FURTHER_COMPONENTS = 48  # of each stream after the first; the finer ones only get memorised


class FrameNamer(nn.Module):
    """Each stream names the frames alone, so that one which is memorised cannot spoil another."""

    labels: int
    lookahead: int
    width: int = 128
    layers: int = 5
    dropout: float = 0.2

    @property
    def waits(self) -> int:
        """The last frames that it names. Frames come in segments, so most can wait for longer."""
        return 2 * self.lookahead - 1

    @property
    def reach(self) -> int:
        """The frames before the newest one that a result depends on."""
        return 2 ** (self.layers + 1)

    @nn.compact
    def __call__(self, frames: Frames) -> jax.Array:
        """Logits [B, T, waits, S, C] for the frames 0, 1, ... before each frame."""
        return nn.map_variables(
            FrameNamer._logits,
            "params",
            lambda stored: jax.tree.map(lambda weight: weight * HASTE, stored),
            lambda used: jax.tree.map(lambda weight: weight / HASTE, used),
            mutable=self.is_initializing(),
        )(self, frames)

    def _logits(self, frames: Frames) -> jax.Array:
        valid, logits = frames.valid[..., None], []
        first, *further = frames.streams()
        if frames.tokens is not None:
            first = jnp.c_[first, jax.lax.collapse(standardize(frames.tokens), 2, 4)]
        streams = [first, *(features[..., :FURTHER_COMPONENTS] for features in further)]
        inner_dropout = min(1.5 * self.dropout, 0.9)
        for number, features in enumerate(streams):
            x = jnp.c_[dropout(self, features, self.dropout) * valid, valid]
            x = Dense(self.width, name=f"input_{number}")(x)
            x = convolved(self, x, valid, self.layers, inner_dropout, f"stream_{number}_")
            x = Norm(name=f"norm_{number}")(x)
            x = Dense(self.waits * self.labels, ("embed", None), name=f"labels_{number}")(x)
            logits.append(x.reshape(*x.shape[:2], self.waits, self.labels))
        return jnp.stack(logits, 3)


def naming_loss(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """Each crop's [B], from the namer's logits and labels [B, T], with -1 outside the video."""
    earlier = jnp.stack([delayed(labels + 1, wait) - 1 for wait in range(logits.shape[2])], -1)
    wanted = jnp.broadcast_to(earlier[..., None], logits.shape[:-1])
    return row_means(-log_probs_of(jnp.maximum(wanted, 0), logits), wanted >= 0)
