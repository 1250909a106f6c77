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
    "silu": jax.nn.silu,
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
    return _parameter(module, name, nn.with_logical_partitioning(init, names), tuple(shape))


def _parameter(module: nn.Module, name: str, init: Any, shape: tuple[int, ...]) -> jax.Array:
    """`module.param` checks a stored shape by tracing `init`, which is a third of all tracing."""
    stored = nn.unbox(module.get_variable("params", name))
    if stored is not None and stored.shape == shape:
        return stored
    return module.param(name, init, shape, jnp.float32)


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
    """[..., N] -> [..., width], computed in the input's type.

    If `apply` is given "adapters" with an entry for this layer, it adds x @ down @ up.
    """

    width: int
    axes: tuple[str | None, str | None] = (None, "embed")
    use_bias: bool = True
    transposed: bool = False  # a "weight" [width, N], in place of a "kernel" [N, width]

    @nn.nowrap
    def is_transposed(self) -> bool:
        """A "weight" that it is given counts too; see `for_search`."""
        return self.transposed or self.has_variable("params", "weight")

    @nn.compact
    def weights(self, fan_in: int) -> tuple[jax.Array, jax.Array]:
        name, order = ("weight", -1) if self.is_transposed() else ("kernel", 1)
        shape, std = (fan_in, self.width), (3 * fan_in) ** -0.5
        kernel = weight(self, name, shape[::order], self.axes[::order], std)
        if not self.use_bias:
            return kernel, jnp.zeros(self.width)
        return kernel, weight(self, "bias", (self.width,), std=0)

    def __call__(self, x: jax.Array) -> jax.Array:
        fan_in = x.shape[-1]
        kernel, bias = self.weights(fan_in)
        rows = x.reshape(-1, fan_in)
        subscripts = "ni,oi->no" if self.is_transposed() else "ni,io->no"
        flat = product(subscripts, rows, kernel, x.dtype) + bias
        if self.has_variable("adapters", "down"):
            narrow = product("ni,ir->nr", rows, self.get_variable("adapters", "down"), x.dtype)
            flat += product("nr,ro->no", narrow, self.get_variable("adapters", "up"), x.dtype)
        return flat.astype(x.dtype).reshape(*x.shape[:-1], self.width)


class Norm(nn.Module):
    """Layer normalisation with float32 statistics."""

    eps: float = 1e-6
    rms: bool = False  # RMSNorm: no centring and no bias

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        scale = _parameter(self, "scale", nn.initializers.ones, x.shape[-1:])
        flat = x.reshape(-1, x.shape[-1])  # with an axis of 1, a CPU sums 5 times slower
        if self.rms:
            return (_unit_rms(flat, self.eps) * scale).astype(x.dtype).reshape(x.shape)
        bias = weight(self, "bias", x.shape[-1:], std=0)
        return (standardize(flat, self.eps) * scale + bias).astype(x.dtype).reshape(x.shape)


def standardize(x: jax.Array, eps: float = 1e-6) -> jax.Array:
    return _unit_rms(x.astype(jnp.float32) - x.mean(-1, jnp.float32, keepdims=True), eps)


def _unit_rms(x: jax.Array, eps: float) -> jax.Array:
    x = x.astype(jnp.float32)
    return x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + eps)


def rotated(x: jax.Array, positions: jax.Array, base: float) -> jax.Array:
    """Rotary positions [B, T] for x [B, H, T, d]. Entry i turns with entry i + d / 2."""
    half = x.shape[-1] // 2
    angles = positions[:, None, :, None] * (base ** -(np.arange(half) / half)).astype(np.float32)
    cos, sin, first, second = jnp.cos(angles), jnp.sin(angles), x[..., :half], x[..., half:]
    turned = [first * cos - second * sin, second * cos + first * sin]
    return jnp.concatenate(turned, -1).astype(x.dtype)


def log_probs_of(tokens: jax.Array, logits: jax.Array) -> jax.Array:
    """tokens [...], logits [..., vocabulary] -> [...]"""
    # A masked sum, where a gather would make every shard of the vocabulary fetch the others.
    own = jnp.where(tokens[..., None] == jnp.arange(logits.shape[-1]), logits, 0).sum(-1)
    return own - jax.nn.logsumexp(logits, -1)


class Attention(nn.Module):
    """Self-attention, or cross-attention when it is given a context.

    Fused projections are laid out head by head, so that a shard of columns holds whole heads.
    With fewer `key_heads`, each has its group of queries, then its key and its value.
    """

    heads: int = 8
    implementation: str = "plain"
    key_heads: int = 0  # of self-attention; 0 is one for each head
    rotary_base: float = 0.0  # 0 is no rotary positions
    dense: Callable[..., Dense] = Dense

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
        positions: jax.Array | None = None,
    ) -> tuple[jax.Array, KeyValues]:
        """x [B, Q, D] -> [B, Q - skip, D], and all the keys and values that it could attend to.

        New keys follow `past`, or overwrite its slots from `write_at` on. A context is seen whole,
        and takes none of the arguments after it. `positions` [B, Q] are the rotary ones.
        """
        batch, length, width = x.shape
        key_heads, depth = self.key_heads or self.heads, width // self.heads
        group = self.heads // key_heads
        if group > 1 and (isinstance(mask, PrefixMask) or bias is not None or context is not None):
            raise ValueError("grouped keys take no context, bias or PrefixMask")

        def fused(name: str, parts: int) -> Dense:
            return self.dense(parts * key_heads * depth, ("embed", "heads"), name=name)

        def project(name: str, parts: int) -> list[jax.Array]:
            all_heads = fused(name, parts)(x).reshape(batch, -1, key_heads, parts, depth)
            all_heads = constrain(all_heads, "batch", None, "heads")
            return list(jnp.unstack(all_heads.transpose(3, 0, 2, 1, 4)))

        def joined(heads: jax.Array) -> jax.Array:
            flat = heads.swapaxes(1, 2).reshape(batch, -1, width)
            return self.dense(width, ("heads", "embed"), name="out")(flat)

        if context is not None:
            layer = fused("kv", 2)
            kernel, shift = layer.weights(context.shape[-1])
            kernel = kernel.T if layer.is_transposed() else kernel
            [query] = project("q", 1)
            out = attend_to_context(query, context, kernel, shift, self.implementation)
            return joined(out), KeyValues(context, context)
        *queries, key, value = project("qkv", group + 2)
        query = jnp.stack(queries, 2).reshape(batch, self.heads, length, depth)
        if self.rotary_base:
            at = jnp.arange(length)[None] if positions is None else positions
            query, key = (rotated(part, at, self.rotary_base) for part in (query, key))
        seen = KeyValues(key, value)
        if past is not None and write_at is not None:
            write = functools.partial(
                jax.lax.dynamic_update_slice_in_dim, start_index=write_at, axis=2
            )
            seen = jax.tree.map(write, past, seen)
        elif past is not None:
            seen = jax.tree.map(lambda old, now: jnp.concatenate([old, now], 2), past, seen)
        # A group's queries go in as one long row, so that its keys need no copies.
        query = query[:, :, skip:]
        if (group > 1 or skip) and isinstance(mask, Mask) and mask.shape[1] > 1:
            mask = mask[:, np.tile(np.arange(skip, length), group)]
        rows = query.reshape(batch, key_heads, -1, depth)
        out = attend(rows, seen.keys, seen.values, mask, bias, self.implementation)
        return joined(out.reshape(query.shape)), seen


class Mlp(nn.Module):
    """[B, T, D] -> [B, T, D]"""

    mlp_width: int = 2816
    activation: str = "gelu"
    gated: bool = False  # with silu, this is SwiGLU
    dense: Callable[..., Dense] = Dense

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        def widened(name: str) -> jax.Array:
            hidden = self.dense(self.mlp_width, ("embed", "mlp"), name=name)(x)
            return constrain(hidden, "batch", None, "mlp").astype(jnp.float32)

        activation, up = ACTIVATIONS[self.activation], widened("up")
        hidden = activation(widened("gate")) * up if self.gated else activation(up)
        return self.dense(x.shape[-1], ("mlp", "embed"), name="down")(hidden.astype(x.dtype))


class Block(nn.Module):
    """Attention, then an MLP, each with a residual sum."""

    heads: int = 8
    mlp_width: int = 2816
    activation: str = "gelu"
    norm_eps: float = 1e-6
    post_norm: bool = False  # BERT normalises after each sum, the others before each branch
    dropout: float = 0.0  # acts only when `apply` is given a "dropout" key
    attention: str = "plain"
    key_heads: int = 0
    rotary_base: float = 0.0
    rms_norm: bool = False
    gated: bool = False
    use_bias: bool = True
    transposed: bool = False

    @nn.compact
    def __call__(self, x: jax.Array, **attention_inputs: Any) -> tuple[jax.Array, KeyValues]:
        """x [B, Q, D]. The other arguments and the results are those of `Attention`."""
        dense = functools.partial(Dense, use_bias=self.use_bias, transposed=self.transposed)
        attention = Attention(
            self.heads, self.attention, self.key_heads, self.rotary_base, dense, name="attention"
        )
        mlp = Mlp(self.mlp_width, self.activation, self.gated, dense, name="mlp")
        first, second = (Norm(self.norm_eps, self.rms_norm, name=f"norm_{n}") for n in (1, 2))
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
    key_heads: int = 0  # fewer than `heads` are each shared by a group; 0 is one for each head
    rotary_base: float = 0.0  # 0 is no rotary positions
    rms_norm: bool = False
    gated: bool = False  # the MLP; with silu, this is SwiGLU
    use_bias: bool = True
    transposed: bool = False  # matrices are [out, in], which a CPU reads faster for a lone token

    @nn.compact
    def __call__(
        self,
        x: jax.Array,
        past: Sequence[KeyValues] | None = None,
        skip: int = 0,
        **attention_inputs: Any,
    ) -> tuple[jax.Array, list[KeyValues]]:
        """x [B, Q, width] -> [B, Q - skip, width], and each layer's keys and values.

        `past` has an entry for each layer. `context`, `mask`, `bias`, `write_at` and `positions`
        go to each layer's `Attention`.
        """
        if x.shape[-1] != self.width:
            raise ValueError(f"a transformer of width {self.width} was given {x.shape}")

        # The attention's inputs are closed over, so that a NumPy mask stays one under remat.
        def run(block: Block, x: jax.Array, past: KeyValues | None) -> tuple[jax.Array, KeyValues]:
            last = block.name == f"block_{self.layers - 1}"
            return block(x, past=past, skip=skip * last, **attention_inputs)

        layer = nn.remat(run) if self.runtime.remat else run
        names = Block.__annotations__.keys() - {"attention", "parent", "name"}
        shared = {name: getattr(self, name) for name in names}
        x, key_values = x.astype(self.runtime.dtype), []
        for index in range(self.layers):
            block = Block(**shared, attention=self.runtime.attention, name=f"block_{index}")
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


@dataclass(frozen=True)
class LlamaStackSpec(StackSpec):
    """With the further choices that Llama makes, which stored `StackSpec`s do not have."""

    activation: str = "silu"
    key_heads: int = 0
    rotary_base: float = 10_000.0
    rms_norm: bool = True
    gated: bool = True
    use_bias: bool = False
    transposed: bool = True
