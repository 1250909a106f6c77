"""The vision transformer. CLIP, SigLIP and DINOv2 are settings of it."""

import functools
from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp

from aiem_jax.nn.layers import Attention, Dense, Mlp, Norm, Params, StackSpec, weight
from aiem_jax.nn.runtime import Runtime


@dataclass(frozen=True)
class VitSpec:
    family: str  # clip, siglip or dinov2
    stack: StackSpec
    patch_size: int
    image_size: int
    pooled_width: int
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @property
    def patches(self) -> int:
        return (self.image_size // self.patch_size) ** 2

    @property
    def class_tokens(self) -> int:
        return 0 if self.family == "siglip" else 1


class Vit(nn.Module):
    spec: VitSpec
    runtime: Runtime = Runtime()

    @nn.compact
    def __call__(self, images: jax.Array) -> tuple[jax.Array, jax.Array]:
        """uint8 [B, H, W, 3] -> patch tokens [B, patches, D] and one embedding [B, E]."""
        spec, width, eps = self.spec, self.spec.stack.width, self.spec.stack.norm_eps
        batch, size, side = len(images), spec.patch_size, spec.image_size // spec.patch_size
        x = (images / 255 - jnp.array(spec.mean)) / jnp.array(spec.std)
        x = x.astype(self.runtime.dtype).reshape(batch, side, size, side, size, 3).swapaxes(2, 3)
        x = Dense(width, name="patch")(x.reshape(batch, spec.patches, -1))
        if spec.class_tokens:
            first = weight(self, "class_token", (width,)).astype(x.dtype)
            x = jnp.concatenate([jnp.broadcast_to(first, (batch, 1, width)), x], 1)
        x += weight(self, "positions", x.shape[1:], (None, "embed")).astype(x.dtype)
        if spec.family == "clip":
            x = Norm(eps, name="first_norm")(x)
        x, _ = spec.stack.build(self.runtime, name="stack")(x)
        last_norm = Norm(eps, name="last_norm")
        if spec.family == "clip":  # normalises and projects the class token alone
            projection = Dense(spec.pooled_width, ("embed", None), name="projection")
            return x[:, 1:], projection(last_norm(x[:, 0]))
        x = last_norm(x)
        if spec.family == "siglip":
            return x, AttentionPool(spec.stack, name="pool")(x)
        return x[:, 1:], x[:, 0]


class AttentionPool(nn.Module):
    """SigLIP's head: one learned query reads all tokens. [B, N, D] -> [B, D]."""

    spec: StackSpec

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        probe = weight(self, "probe", (self.spec.width,)).astype(tokens.dtype)
        probe = jnp.broadcast_to(probe, (len(tokens), 1, self.spec.width))
        x, _ = Attention(self.spec.heads, name="attention")(probe, context=tokens)
        x += Mlp(self.spec.mlp_width, self.spec.activation, name="mlp")(
            Norm(self.spec.norm_eps, name="norm")(x)
        )
        return x[:, 0]


@functools.partial(jax.jit, static_argnums=(0, 1))
def encode_images(
    vit: Vit, patches: bool, params: Params, images: jax.Array
) -> tuple[jax.Array | None, jax.Array]:
    """uint8 [N, H, W, 3] -> tokens [N, patches, D], if asked for, and embeddings [N, E].

    Both are float16, as they are stored, so that stored and fresh tokens are the same.
    """
    tokens, pooled = vit.apply({"params": params}, images)
    return tokens.astype(jnp.float16) if patches else None, pooled.astype(jnp.float16)  # type: ignore[union-attr]
