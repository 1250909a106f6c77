"""Low-rank adapters (LoRA): a small trained change to each frozen `Dense`.

Give them to `apply` as the collection "adapters", beside "params". A layer with no entry is left
as it is, so any part of the tree may be dropped.
"""

import jax
import jax.numpy as jnp
from flax import traverse_util

from aiem_jax.nn.layers import Params


def new_adapters(key: jax.Array, params: Params, rank: int) -> Params:
    """In float32, for each `Dense` of `params`, which may be shapes. At first they add nothing."""
    shapes = {
        path[:-1]: matrix.shape if path[-1] == "kernel" else matrix.shape[::-1]
        for path, matrix in sorted(traverse_util.flatten_dict(params).items())
        if path[-1] in ("kernel", "weight")
    }
    # One draw for all, since one for each matrix is slow to compile.
    noise = jax.random.normal(key, (len(shapes), max(own[0] for own in shapes.values()), rank))
    adapters = {
        path: {"down": noise[number, :fan_in] * fan_in**-0.5, "up": jnp.zeros((rank, width))}
        for number, (path, (fan_in, width)) in enumerate(shapes.items())
    }
    return traverse_util.unflatten_dict(adapters)
