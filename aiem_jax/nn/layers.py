"""The one transformer block, and the transformer that every part of the model is made of."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from aiem_jax.nn.attention import Mask, PrefixMask, attend, attend_to_context
from aiem_jax.nn.products import product
from aiem_jax.nn.runtime import Runtime
from aiem_jax.nn.sharding import constrain

Params = dict[str, Any]

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "gelu": lambda x: 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5)),
    "gelu_pytorch_tanh": functools.partial(jax.nn.gelu, approximate=True),
    "quick_gelu": lambda x: x * jax.nn.sigmoid(1.702 * x),
}


class KeyValues(NamedTuple):
    keys: jax.Array  # [B, H, K, d]
    values: jax.Array  # [B, H, K, d]


def weight(
    module: nn.Module,
    name: str,
    shape: Sequence[int],
    axes: Sequence[str | None] | None = None,
    std: float = 0.02,
) -> jax.Array:
    """A float32 parameter with logical axis names. A std of 0 gives zeros."""
    init = nn.initializers.normal(std) if std else nn.initializers.zeros
    names = tuple(axes or [None] * len(shape))
    boxed: Any = nn.with_logical_partitioning(init, names)
    return module.param(name, boxed, tuple(shape), jnp.float32)


def dropout(module: nn.Module, x: jax.Array, rate: float) -> jax.Array:
    if not rate or not module.has_rng("dropout"):
        return x
    keep = _noise(module.make_rng("dropout"), x.shape) >= np.uint32(rate * 2**32)
    return jnp.where(keep, x / (1 - rate), 0)


def _noise(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """uint32: MurmurHash3's mix of each element's index and the key.

    It fuses with what uses it. On a CPU, `jax.random.bits` took half of a small model's step.
    """
    salt = jax.random.key_data(key)
    bits = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape) + salt[0]
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B) + salt[1]
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


class Dense(nn.Module):
    """[..., N] -> [..., width], computed in the input's type."""

    width: int
    axes: tuple[str | None, str | None] = (None, "embed")

    @nn.compact
    def weights(self, fan_in: int) -> tuple[jax.Array, jax.Array]:
        kernel = weight(self, "kernel", (fan_in, self.width), self.axes, (3 * fan_in) ** -0.5)
        return kernel, weight(self, "bias", (self.width,), std=0)

    def __call__(self, x: jax.Array) -> jax.Array:
        fan_in = x.shape[-1]
        kernel, bias = self.weights(fan_in)
        flat = product("ni,io->no", x.reshape(-1, fan_in), kernel, x.dtype) + bias
        return flat.astype(x.dtype).reshape(*x.shape[:-1], self.width)


class Norm(nn.Module):
    """Layer normalisation with float32 statistics."""

    eps: float = 1e-6

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:], jnp.float32)
        bias = weight(self, "bias", x.shape[-1:], std=0)
        flat = x.reshape(-1, x.shape[-1])  # with an axis of 1, a CPU sums 5 times slower
        return (standardize(flat, self.eps) * scale + bias).astype(x.dtype).reshape(x.shape)


def standardize(x: jax.Array, eps: float = 1e-6) -> jax.Array:
    centred = x.astype(jnp.float32) - x.mean(-1, jnp.float32, keepdims=True)
    return centred * jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + eps)


def log_probs_of(tokens: jax.Array, logits: jax.Array) -> jax.Array:
    """tokens [...], logits [..., vocabulary] -> [...]"""
    # A masked sum, where a gather would make every shard of the vocabulary fetch the others.
    own = jnp.where(tokens[..., None] == jnp.arange(logits.shape[-1]), logits, 0).sum(-1)
    return own - jax.nn.logsumexp(logits, -1)


class Attention(nn.Module):
    """Self-attention, or cross-attention when it is given a context.

    Fused projections are laid out head by head, so that a shard of columns holds whole heads.
    """

    heads: int = 8
    implementation: str = "plain"

    @nn.compact
    def __call__(
        self,
        x: jax.Array,
        context: jax.Array | None = None,
        past: KeyValues | None = None,
        write_at: jax.Array | None = None,
        mask: Mask | PrefixMask | None = None,
        bias: jax.Array | None = None,
        skip: int = 0,
    ) -> tuple[jax.Array, KeyValues]:
        """x [B, Q, D] -> [B, Q - skip, D], and all the keys and values that it could attend to.

        New keys follow `past`, or overwrite its slots from `write_at` on. A context is seen whole,
        and takes none of the arguments after it.
        """
        batch, length, width = x.shape

        def fused(name: str, parts: int) -> Dense:
            return Dense(parts * width, ("embed", "heads"), name=name)

        def project(name: str, source: jax.Array, parts: int) -> list[jax.Array]:
            all_heads = fused(name, parts)(source)
            all_heads = all_heads.reshape(batch, -1, self.heads, parts, width // self.heads)
            all_heads = constrain(all_heads, "batch", None, "heads")
            return list(jnp.unstack(all_heads.transpose(3, 0, 2, 1, 4)))

        def joined(heads: jax.Array) -> jax.Array:
            flat = heads.swapaxes(1, 2).reshape(batch, -1, width)
            return Dense(width, ("heads", "embed"), name="out")(flat)

        if context is None:
            query, *new = project("qkv", x, 3)
        else:
            [query] = project("q", x, 1)
            if self.implementation == "plain" and self.heads * length <= width:
                weights = fused("kv", 2).weights(context.shape[-1])
                out = attend_to_context(query, context, *weights)
                return joined(out), KeyValues(context, context)
            new = project("kv", context, 2)
        seen = KeyValues(*new)
        if past is not None and write_at is not None:
            write = functools.partial(
                jax.lax.dynamic_update_slice_in_dim, start_index=write_at, axis=2
            )
            seen = jax.tree.map(write, past, seen)
        elif past is not None:
            seen = jax.tree.map(lambda old, now: jnp.concatenate([old, now], 2), past, seen)
        out = attend(query[:, :, skip:], seen.keys, seen.values, mask, bias, self.implementation)
        return joined(out), seen


class Mlp(nn.Module):
    """[B, T, D] -> [B, T, D]"""

    mlp_width: int = 2816
    activation: str = "gelu"

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        hidden = Dense(self.mlp_width, ("embed", "mlp"), name="up")(x)
        hidden = constrain(hidden, "batch", None, "mlp")
        hidden = ACTIVATIONS[self.activation](hidden.astype(jnp.float32)).astype(x.dtype)
        return Dense(x.shape[-1], ("mlp", "embed"), name="down")(hidden)


class Block(nn.Module):
    """Attention, then an MLP, each with a residual sum."""

    heads: int = 8
    mlp_width: int = 2816
    activation: str = "gelu"
    norm_eps: float = 1e-6
    post_norm: bool = False  # BERT normalises after each sum, the others before each branch
    dropout: float = 0.0  # acts only when `apply` is given a "dropout" key
    attention: str = "plain"

    @nn.compact
    def __call__(self, x: jax.Array, **attention_inputs: Any) -> tuple[jax.Array, KeyValues]:
        """x [B, Q, D]. The other arguments and the results are those of `Attention`."""
        attention = Attention(self.heads, self.attention, name="attention")
        mlp = Mlp(self.mlp_width, self.activation, name="mlp")
        first, second = Norm(self.norm_eps, name="norm_1"), Norm(self.norm_eps, name="norm_2")
        x = constrain(x, "batch")
        attended, key_values = attention(x if self.post_norm else first(x), **attention_inputs)
        x = x[:, -attended.shape[1] :] + dropout(self, attended, self.dropout)
        if self.post_norm:
            x = first(x)
            return second(x + dropout(self, mlp(x), self.dropout)), key_values
        return x + dropout(self, mlp(second(x)), self.dropout), key_values


class Transformer(nn.Module):
    """So many blocks. The defaults are those of the paper's segment transformer."""

    width: int = 512
    layers: int = 8
    heads: int = 8
    mlp_width: int = 2816
    activation: str = "gelu"
    norm_eps: float = 1e-6
    post_norm: bool = False
    dropout: float = 0.0
    runtime: Runtime = Runtime()

    @nn.compact
    def __call__(
        self,
        x: jax.Array,
        past: Sequence[KeyValues] | None = None,
        skip: int = 0,
        **attention_inputs: Any,
    ) -> tuple[jax.Array, list[KeyValues]]:
        """x [B, Q, width] -> [B, Q - skip, width], and each layer's keys and values.

        `past` has an entry for each layer. `context`, `mask`, `bias` and `write_at` go to each
        layer's `Attention`.
        """
        if x.shape[-1] != self.width:
            raise ValueError(f"a transformer of width {self.width} was given {x.shape}")

        # The attention's inputs are closed over, so that a NumPy mask stays one under remat.
        def run(block: Block, x: jax.Array, past: KeyValues | None) -> tuple[jax.Array, KeyValues]:
            last = block.name == f"block_{self.layers - 1}"
            return block(x, past=past, skip=skip * last, **attention_inputs)

        layer = nn.remat(run) if self.runtime.remat else run
        x, key_values = x.astype(self.runtime.dtype), []
        for index in range(self.layers):
            block = Block(
                self.heads,
                self.mlp_width,
                self.activation,
                self.norm_eps,
                self.post_norm,
                self.dropout,
                self.runtime.attention,
                name=f"block_{index}",
            )
            x, of_layer = layer(block, x, None if past is None else past[index])
            key_values.append(of_layer)
        return x, key_values


@dataclass(frozen=True)
class StackSpec:
    """A `Transformer`'s shape as data, which is how pretrained towers and exports describe it."""

    width: int
    layers: int
    heads: int
    mlp_width: int
    activation: str = "gelu"
    norm_eps: float = 1e-6
    post_norm: bool = False

    def build(self, runtime: Runtime, dropout: float = 0.0, name: str | None = None) -> Transformer:
        return Transformer(**asdict(self), dropout=dropout, runtime=runtime, name=name)
