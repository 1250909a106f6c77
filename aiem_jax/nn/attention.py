"""Scaled dot-product attention: plain, cuDNN's on GPU, and Pallas splash on TPU."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from aiem_jax.nn.products import product
from aiem_jax.nn.sharding import constrain, is_on_mesh, spec

# [B or 1, Q or 1, K], true where a query sees a key. A NumPy mask is known when compiling.
Mask = jax.Array | np.ndarray

TPU_LANES = 128  # splash's blocks are multiples of it
LARGEST_SPLASH_BLOCK = 512
LARGEST_CUDNN_HEAD = 128
FEWEST_FUSED_QUERIES = 32  # below this, as in a decoding step, a kernel gains nothing


class PrefixMask(NamedTuple):
    """The mask of S prefixes of P tokens, each causal and on its own, with T tokens after them."""

    prefixes: int
    rest: jax.Array  # [B, T, S x P + T]


def attend(
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    mask: Mask | PrefixMask | None = None,
    bias: jax.Array | None = None,
    implementation: str = "plain",
) -> jax.Array:
    """query [B, H, Q, d], key and value [B, H, K, d], bias [H, Q, K] -> [B, H, Q, d].

    What a kernel does not support, or would be slower at, goes to plain attention.
    """
    if isinstance(mask, PrefixMask):
        return _prefixed(query, key, value, mask, implementation)
    queries, keys, depth = query.shape[2], key.shape[2], query.shape[3]
    if bias is None and queries >= FEWEST_FUSED_QUERIES:
        fits_cudnn = query.dtype == jnp.bfloat16 and depth % 8 == 0 and depth <= LARGEST_CUDNN_HEAD
        if implementation == "cudnn" and fits_cudnn:
            return _on_each_device(_cudnn, query, key, value, mask)
        if implementation == "splash" and keys >= TPU_LANES and not isinstance(mask, jax.Array):
            return _on_each_device(_splash, query, key, value, mask)
    return _plain(query, key, value, mask, bias)


def attend_to_context(
    query: jax.Array,
    context: jax.Array,
    kernel: jax.Array,
    bias: jax.Array,
    implementation: str = "plain",
) -> jax.Array:
    """Attention to the keys and values `context @ kernel + bias`.

    query [B, H, Q, d], context [B, K, D], kernel [D, H x 2 x d] -> [B, H, Q, d]. A context is far
    longer than its queries, so the bias is kept off it: the keys' would shift a query's logits all
    alike, and the values' is added to the result.
    """
    _, heads, queries, depth = query.shape
    kernels = kernel.reshape(-1, heads, 2, depth).transpose(2, 1, 0, 3)  # [2, H, D, d]
    has_kernel = implementation != "plain" and queries >= FEWEST_FUSED_QUERIES
    if queries <= depth and not has_kernel:
        means = _through_queries(query, context, *kernels)
    else:
        means = _through_keys(query, context, kernels, implementation)
    return (means + bias.reshape(heads, 2, depth)[:, 1:]).astype(query.dtype)


def _through_queries(
    query: jax.Array, context: jax.Array, to_keys: jax.Array, to_values: jax.Array
) -> jax.Array:
    """Projects the queries in place of the context: no more arithmetic, and far less memory."""
    batch, heads, queries, depth = query.shape

    def by_head(subscripts: str, x: jax.Array, matrices: jax.Array) -> jax.Array:
        rows = x.swapaxes(0, 1).reshape(heads, batch * queries, -1)
        rows = product(subscripts, rows, matrices, x.dtype)
        return rows.reshape(heads, batch, queries, -1).swapaxes(0, 1)

    wide = by_head("hnd,hid->hni", query * depth**-0.5, to_keys)
    weights = _unnormalized(product("bqi,bki->bqk", jax.lax.collapse(wide, 1, 3), context))
    summed = product("bqk,bki->bqi", weights.astype(query.dtype), context, query.dtype)
    values = by_head("hni,hid->hnd", summed.reshape(wide.shape), to_values)
    return values / weights.sum(-1).reshape(batch, heads, queries, 1)


def _through_keys(
    query: jax.Array, context: jax.Array, kernels: jax.Array, implementation: str
) -> jax.Array:
    """Keys and values each come straight from a product, so a kernel needs no copy of them."""
    (batch, heads, _, depth), length = query.shape, context.shape[1]
    padding = length % 2 if implementation == "cudnn" else 0  # once for all layers; see `_cudnn`
    rows = jax.lax.collapse(jnp.pad(context, [(0, 0), (0, padding), (0, 0)]), 0, 2)

    def project(kernel: jax.Array) -> jax.Array:
        flat = product("ni,io->no", rows, jax.lax.collapse(kernel.swapaxes(0, 1), 1, 3), rows.dtype)
        by_head = constrain(flat.reshape(batch, -1, heads, depth), "batch", None, "heads")
        return by_head.swapaxes(1, 2)

    real = (np.arange(length + padding) < length)[None, None] if padding else None
    return attend(query, project(kernels[0]), project(kernels[1]), real, None, implementation)


def _unnormalized(logits: jax.Array) -> jax.Array:
    return jnp.exp(logits - jax.lax.stop_gradient(logits.max(-1, keepdims=True)))


def _prefixed(
    query: jax.Array, key: jax.Array, value: jax.Array, mask: PrefixMask, implementation: str
) -> jax.Array:
    """No prefix is compared with another. The queries may be the last T alone."""
    (batch, heads, queries, depth), length = query.shape, mask.rest.shape[1]
    rest = attend(query[:, :, -length:], key, value, mask.rest, None, implementation)
    if queries == length:
        return rest
    query, key, value = (
        array[:, :, :-length].reshape(batch, heads * mask.prefixes, -1, depth)
        for array in (query, key, value)
    )
    own = attend(query, key, value, np.tri(key.shape[2], dtype=bool)[None], None, implementation)
    return jnp.concatenate([own.reshape(batch, heads, -1, depth), rest], 2)


def _plain(
    query: jax.Array, key: jax.Array, value: jax.Array, mask: Mask | None, bias: jax.Array | None
) -> jax.Array:
    query = query * query.shape[-1] ** -0.5
    logits = product("bhqd,bhkd->bhqk", query, key)
    if bias is not None:
        logits += bias
    if mask is not None:
        logits = jnp.where(mask[:, None], logits, -1e30)
    weights = _unnormalized(logits)
    summed = product("bhqk,bhkd->bhqd", weights.astype(value.dtype), value)
    return (summed / weights.sum(-1, keepdims=True)).astype(value.dtype)  # fewer to divide here


def _on_each_device(
    kernel: Callable[..., jax.Array],
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    mask: Mask | None,
) -> jax.Array:
    """The compiler cannot divide a kernel, so each device is handed its own rows and heads."""
    if not is_on_mesh():
        return kernel(query, key, value, mask)
    split, inputs = spec("batch", "heads"), [query, key, value]
    specs = [split] * 3
    if isinstance(mask, jax.Array):
        inputs, specs = [*inputs, mask], [*specs, spec("batch" if len(mask) > 1 else None)]
    else:
        kernel = functools.partial(kernel, mask=mask)
    return jax.shard_map(kernel, in_specs=tuple(specs), out_specs=split, check_vma=False)(*inputs)


def _lengthened(x: jax.Array, length: int) -> jax.Array:
    return jnp.pad(x, [(0, 0), (0, 0), (0, length - x.shape[2]), (0, 0)])


def _cudnn(query: jax.Array, key: jax.Array, value: jax.Array, mask: Mask | None) -> jax.Array:
    """JAX refuses the gradient at an odd length, even with no mask, so both are padded to even."""
    (batch, _, queries, _), keys = query.shape, key.shape[2]
    query, key, value = (
        _lengthened(x, x.shape[2] + x.shape[2] % 2).swapaxes(1, 2) for x in (query, key, value)
    )
    known = np.ones((1, 1, keys), bool) if mask is None else mask
    visible: dict[str, Any] = {}
    if isinstance(known, np.ndarray) and (known == (np.arange(keys) < known[0, 0].sum())).all():
        if (seen := known[0, 0].sum()) < key.shape[1]:
            visible["key_value_seq_lengths"] = jnp.full(batch, seen, jnp.int32)
    elif isinstance(known, np.ndarray) and queries == keys and (known == np.tri(keys)).all():
        visible["is_causal"] = True  # which hides the last key from every real query
    else:
        mask = jnp.broadcast_to(known, (len(known), queries, keys))
        mask = jnp.pad(mask, [(0, 0), (0, 0), (0, keys % 2)])
        visible["mask"] = jnp.pad(mask, [(0, 0), (0, queries % 2), (0, 0)], "edge")[:, None]
    out = jax.nn.dot_product_attention(query, key, value, implementation="cudnn", **visible)
    return out.swapaxes(1, 2)[:, :, :queries]


def splash_block(length: int) -> int:
    """The smallest block that covers a length in as few blocks as the largest one would.

    Each block costs a fixed time, so the kernel's default of 128 leaves the matrix unit idle.
    """
    blocks = math.ceil(length / LARGEST_SPLASH_BLOCK)
    return math.ceil(length / blocks / TPU_LANES) * TPU_LANES


def _splash(query: jax.Array, key: jax.Array, value: jax.Array, mask: Mask | None) -> jax.Array:
    from jax.experimental.pallas.ops.tpu import splash_attention as splash

    queries, keys = query.shape[2], key.shape[2]
    rows, columns = splash_block(queries), splash_block(keys)
    blocks = splash.BlockSizes(
        block_q=rows,
        block_kv=columns,
        block_kv_compute=columns,
        block_q_dkv=rows,
        block_kv_dkv=columns,
        block_kv_dkv_compute=columns,
        block_q_dq=rows,
        block_kv_dq=columns,
    )
    visible = np.zeros((queries + -queries % rows, keys + -keys % columns), bool)
    visible[:queries, :keys] = True if mask is None else mask[0]
    visible[queries:, 0] = True  # a padding row that saw nothing would give NaN

    heads = splash.MultiHeadMask([splash.NumpyMask(visible)] * query.shape[1])

    def kernel(interpret: bool) -> jax.Array:
        run = splash.make_splash_mha_single_device(heads, block_sizes=blocks, interpret=interpret)
        scaled = _lengthened(query * query.shape[-1] ** -0.5, len(visible))
        return jax.vmap(run)(scaled, *(_lengthened(x, visible.shape[1]) for x in (key, value)))

    out = jax.lax.platform_dependent(tpu=lambda: kernel(False), default=lambda: kernel(True))
    return out[:, :, :queries]
