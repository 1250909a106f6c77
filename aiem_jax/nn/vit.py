"""The vision transformer. CLIP, SigLIP and DINOv2 are settings of it."""

from dataclasses import dataclass
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from aiem_jax.nn.layers import Attention, Dense, Mlp, Norm, Params, StackSpec, weight
from aiem_jax.nn.runtime import WIDE_VECTORS, Runtime

CLIP_LARGE = StackSpec(1024, 24, 16, 4096, norm_eps=1e-5)


@dataclass(frozen=True)
class VitSpec:
    """The defaults are the paper's: CLIP ViT-L/14, on a grid of 3 x 3 frames."""

    family: str = "clip"  # the backbone that makes its module
    stack: StackSpec = CLIP_LARGE
    patch_size: int = 14
    image_size: int = 462
    pooled_width: int = 768
    mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    std: tuple[float, ...] = (0.5, 0.5, 0.5)

    @property
    def patches(self) -> int:
        return (self.image_size // self.patch_size) ** 2


class Vit(nn.Module):
    """A vision transformer. The defaults are those of the paper's frozen tower."""

    spec: VitSpec = VitSpec()
    runtime: Runtime = Runtime()
    first_norm: bool = True  # before the first block
    # The embedding is the class token, normalised alone and projected; or the class token; or,
    # with no class token, what an attention head reads, or the mean of the tokens.
    pooling: Literal["projected", "class", "attention", "mean"] = "projected"
    gives_patches: bool = True  # if not, the last block may compute only the class token

    @nn.compact
    def __call__(self, images: jax.Array) -> tuple[jax.Array, jax.Array]:
        """uint8 [B, H, W, 3] -> patch tokens [B, patches, D] and one embedding [B, E]."""
        spec, width, eps = self.spec, self.spec.stack.width, self.spec.stack.norm_eps
        batch, size, side = len(images), spec.patch_size, spec.image_size // spec.patch_size
        images = images[
            :, : side * size, : side * size
        ]  # spare pixels, as of 384 in 14s, are unused
        x = (images / 255 - jnp.array(spec.mean)) / jnp.array(spec.std)
        x = x.astype(self.runtime.dtype).reshape(batch, side, size, side, size, 3).swapaxes(2, 3)
        x = Dense(width, name="patch")(x.reshape(batch, spec.patches, -1))
        if self.pooling in ("projected", "class"):
            first = weight(self, "class_token", (width,)).astype(x.dtype)
            x = jnp.concatenate([jnp.broadcast_to(first, (batch, 1, width)), x], 1)
        x += weight(self, "positions", x.shape[1:], (None, "embed")).astype(x.dtype)
        if self.first_norm:
            x = Norm(eps, name="first_norm")(x)
        skip = 0
        if self.pooling in ("projected", "class") and not self.gives_patches:
            x, skip = jnp.roll(x, -1, 1), spec.patches  # a stack skips its first tokens
        x, _ = spec.stack.build(self.runtime, name="stack")(x, skip=skip)
        last_norm = Norm(eps, name="last_norm")
        if self.pooling == "projected":
            projection = Dense(spec.pooled_width, ("embed", None), name="projection")
            return x[:, 1:], projection(last_norm(x[:, 0]))
        x = last_norm(x)
        if self.pooling == "attention":
            return x, AttentionPool(spec.stack, name="pool")(x)
        if self.pooling == "mean":
            return x, x.mean(1)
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


def apply_vit(
    vit: nn.Module, patches: bool, params: Params, images: jax.Array
) -> tuple[jax.Array | None, jax.Array]:
    """uint8 [N, H, W, 3] -> tokens [N, patches, D], if asked for, and embeddings [N, E].

    Both are float16, as they are stored, so that stored and fresh tokens are the same.
    """
    if type(vit) is Vit:  # a subclass may pool the patch tokens itself
        vit = vit.clone(gives_patches=patches)
    tokens, pooled = vit.apply({"params": params}, images)
    return tokens.astype(jnp.float16) if patches else None, pooled.astype(jnp.float16)  # type: ignore[union-attr]


encode_images = jax.jit(apply_vit, static_argnums=(0, 1), compiler_options=WIDE_VECTORS)
