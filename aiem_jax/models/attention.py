"""Scaled dot-product attention: plain, cuDNN's on GPU, and Pallas splash on TPU."""

import jax
import jax.numpy as jnp
import numpy as np

from aiem_jax.models.products import product
from aiem_jax.models.sharding import spec

# [B or 1, Q, K], true where a query sees a key. A NumPy mask is known when compiling.
Mask = jax.Array | np.ndarray

SPLASH_BLOCK = 128
FEWEST_FUSED_QUERIES = 32  # below this, as in a decoding step, a kernel gains nothing


def attend(
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    mask: Mask | None = None,
    bias: jax.Array | None = None,
    implementation: str = "plain",
) -> jax.Array:
    """query [B, H, Q, d], key and value [B, H, K, d], bias [H, Q, K] -> [B, H, Q, d].

    What a kernel does not support, or would be slower at, goes to plain attention.
    """
    queries, keys, depth = query.shape[2], key.shape[2], query.shape[3]
    if bias is None and queries >= FEWEST_FUSED_QUERIES:
        even = mask is None or queries % 2 == keys % 2 == 0
        if implementation == "cudnn" and query.dtype == jnp.bfloat16 and even and depth % 8 == 0:
            return _cudnn(query, key, value, mask)
        if implementation == "splash" and keys >= SPLASH_BLOCK and not isinstance(mask, jax.Array):
            return _splash(query, key, value, mask)
    return _plain(query, key, value, mask, bias)


def _plain(
    query: jax.Array, key: jax.Array, value: jax.Array, mask: Mask | None, bias: jax.Array | None
) -> jax.Array:
    query = query * query.shape[-1] ** -0.5
    logits = product("bhqd,bhkd->bhqk", query, key)
    if bias is not None:
        logits += bias
    if mask is not None:
        logits = jnp.where(mask[:, None], logits, -1e30)
    weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(-1, keepdims=True)))
    summed = product("bhqk,bhkd->bhqd", weights.astype(value.dtype), value)
    return (summed / weights.sum(-1, keepdims=True)).astype(value.dtype)  # fewer to divide here


def _cudnn(query: jax.Array, key: jax.Array, value: jax.Array, mask: Mask | None) -> jax.Array:
    causal = isinstance(mask, np.ndarray) and (mask == np.tri(mask.shape[1], mask.shape[2])).all()
    return jax.nn.dot_product_attention(
        query.swapaxes(1, 2),
        key.swapaxes(1, 2),
        value.swapaxes(1, 2),
        mask=None if mask is None or causal else jnp.asarray(mask)[:, None],
        is_causal=bool(causal),
        implementation="cudnn",
    ).swapaxes(1, 2)


def _splash(query: jax.Array, key: jax.Array, value: jax.Array, mask: Mask | None) -> jax.Array:
    from jax.experimental.pallas.ops.tpu import splash_attention as splash

    queries, keys = query.shape[2], key.shape[2]
    visible = np.zeros([n + -n % SPLASH_BLOCK for n in (queries, keys)], bool)
    visible[:queries, :keys] = True if mask is None else mask[0]
    visible[queries:, 0] = True  # a padding row that saw nothing would give NaN

    def pad(x: jax.Array) -> jax.Array:
        return jnp.pad(x, [(0, 0), (0, 0), (0, -x.shape[2] % SPLASH_BLOCK), (0, 0)])

    def on_device(query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
        heads = splash.MultiHeadMask([splash.NumpyMask(visible)] * query.shape[1])

        def kernel(interpret: bool) -> jax.Array:
            run = splash.make_splash_mha_single_device(heads, interpret=interpret)
            return jax.vmap(run)(pad(query * query.shape[-1] ** -0.5), pad(key), pad(value))

        out = jax.lax.platform_dependent(tpu=lambda: kernel(False), default=lambda: kernel(True))
        return out[:, :, :queries]

    if jax.sharding.get_abstract_mesh().empty:
        return on_device(query, key, value)
    split = spec("batch", "heads")
    return jax.shard_map(on_device, in_specs=split, out_specs=split, check_vma=False)(
        query, key, value
    )
