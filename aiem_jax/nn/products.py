"""Matrix products that stay on a processor's fast path, in both passes."""

import functools
from typing import Any

import jax
import jax.numpy as jnp


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 3))
def product(subscripts: str, x: jax.Array, y: jax.Array, result: Any = jnp.float32) -> jax.Array:
    """An einsum in x's type, whose result has the type `result`.

    JAX's own gradient of a float32 result would multiply in float32, at half the speed or less.
    """
    return _einsum(subscripts, x, y.astype(x.dtype), result)


def _einsum(subscripts: str, x: jax.Array, y: jax.Array, result: Any) -> jax.Array:
    # XLA uses a CPU's bfloat16 instructions only for a float32 result.
    summed_in = jnp.float32 if jax.default_backend() == "cpu" else result
    return jnp.einsum(subscripts, x, y, preferred_element_type=summed_in).astype(result)


def _forward(subscripts: str, x: jax.Array, y: jax.Array, result: Any) -> tuple[jax.Array, Any]:
    return product(subscripts, x, y, result), (x, y)


def _backward(subscripts: str, _: Any, saved: Any, gradient: jax.Array) -> tuple[Any, Any]:
    (x, y), (of_x, of_y, of_result) = saved, subscripts.replace("->", ",").split(",")
    gradient = gradient.astype(x.dtype)
    to_x = _einsum(f"{of_result},{of_y}->{of_x}", gradient, y.astype(x.dtype), x.dtype)
    if x.dtype == jnp.bfloat16 and jax.default_backend() == "cpu":
        # The kernel for a transposed operand has no bfloat16. With one more axis to sum over, XLA
        # transposes first.
        x, gradient, of_x, of_result = x[None], gradient[None], f"Z{of_x}", f"Z{of_result}"
    return to_x, _einsum(f"{of_x},{of_result}->{of_y}", x, gradient, y.dtype)


product.defvjp(_forward, _backward)
