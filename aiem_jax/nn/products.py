"""Matrix products that are as exact as their type says, and fast in both passes.

A float32 product is an einsum at full precision. A bfloat16 one is a primitive of its own, since
JAX's gradient of an einsum with a float32 result multiplies in float32, at half the speed or less.
A `custom_vjp` would fix that too, but would rule out `jax.jvp`.
"""

import functools
import re
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

FEW_ROWS = 64  # as in a step of beam search
LARGE_MATRIX = 1 << 19  # entries


def product(subscripts: str, x: jax.Array, y: jax.Array, result: Any = jnp.float32) -> jax.Array:
    """An einsum in x's type, whose result has the type `result`.

    Every axis is named by a letter, and occurs in at least two of the three arrays.
    """
    mesh = jax.sharding.get_abstract_mesh()
    if x.dtype == jnp.bfloat16 and not (mesh.manual_axes or mesh.explicit_axes):
        of_x, of_y, of_result = subscripts.replace("->", ",").split(",")
        return _bind(of_x, of_y, of_result, x, y, jnp.dtype(result))
    # Accelerators round the inputs of a float32 product unless they are told not to.
    precision = None if x.dtype == jnp.bfloat16 else "highest"
    summed_in = jnp.promote_types(x.dtype, result)
    multiply: Any = functools.partial(
        jnp.einsum, subscripts, precision=precision, preferred_element_type=summed_in
    )
    by_rows = re.fullmatch(r"(.)(.),(.)\2->\1\3", subscripts) and x.dtype == jnp.float32
    if by_rows and 1 < len(x) <= FEW_ROWS and y.size >= LARGE_MATRIX:
        multiply = functools.partial(
            jax.lax.platform_dependent, cpu=_matrix_first, default=multiply
        )
    return multiply(x, y.astype(x.dtype)).astype(result)


def _matrix_first(x: jax.Array, y: jax.Array) -> jax.Array:
    """`x @ y.T`. A CPU repacks a product's second operand, which doubles a few rows' time."""
    columns = jnp.pad(x, [(0, -len(x) % 8), (0, 0)]).T
    keep = jax.lax.optimization_barrier  # or XLA would turn the product round again
    return keep(matmul(y, keep(columns)))[:, : len(x)].T


def matmul(x: jax.Array, y: jax.Array) -> jax.Array:
    """`x @ y` of float32 arrays, at full precision on accelerators too."""
    return jnp.matmul(x, y, precision="highest")


_PRODUCT = Primitive("bfloat16_product")
Axes = tuple[str, str, str]  # of x, y and the result


def _bind(of_x: str, of_y: str, of_result: str, x: Any, y: Any, result: Any) -> jax.Array:
    return _PRODUCT.bind(x, y, axes=(of_x, of_y, of_result), result=result)


def _einsum(x: jax.Array, y: jax.Array, axes: Axes, result: Any) -> jax.Array:
    x, y = x.astype(jnp.bfloat16), y.astype(jnp.bfloat16)
    return jnp.einsum("{},{}->{}".format(*axes), x, y, preferred_element_type=result)


def _einsum_on_cpu(x: jax.Array, y: jax.Array, axes: Axes, result: Any) -> jax.Array:
    """XLA uses a CPU's bfloat16 instructions only for a float32 result, and x not transposed."""
    of_x, of_y, of_result = axes
    if x.shape[:-1] == (1,) and of_x[1] == of_y[-1] and of_result == of_x[0] + of_y[:-1]:
        # One row, as in a decoding step. As a product, it reads y 10 to 30 times slower.
        x, y = (a.astype(jnp.bfloat16).astype(jnp.float32) for a in (x, y))
        return (y * x).sum(-1)[None].astype(result)
    if of_x[-1] in of_result:  # with one more axis to sum over, XLA transposes first
        extra = _unused_letter(axes)
        x, y, axes = x[None], y[None], (extra + of_x, extra + of_y, of_result)
    return _einsum(x, y, axes, jnp.float32).astype(result)


def _unused_letter(axes: Axes) -> str:
    return next(letter for letter in "ZYXWVUTSRQ" if letter not in "".join(axes))


def _shape(x: Any, y: Any, axes: Axes, result: Any) -> Any:
    return jax.make_jaxpr(functools.partial(_einsum, axes=axes, result=result))(x, y).out_avals[0]


def _gradient_of_x(gradient: jax.Array, x: Any, y: jax.Array, axes: Axes, result: Any) -> jax.Array:
    return _bind(axes[2], axes[1], axes[0], gradient, y, x.aval.dtype)


def _gradient_of_y(gradient: jax.Array, x: jax.Array, y: Any, axes: Axes, result: Any) -> jax.Array:
    return _bind(axes[0], axes[2], axes[1], x, gradient, y.aval.dtype)


def _batched(arrays: Any, mapped: Any, axes: Axes, result: Any) -> tuple[jax.Array, int]:
    new = _unused_letter(axes)
    of_x, of_y = (
        names if at is None else names[:at] + new + names[at:]
        for names, at in zip(axes, mapped, strict=False)
    )
    return _bind(of_x, of_y, new + axes[2], arrays[0], arrays[1], result), 0


_PRODUCT.def_impl(_einsum)
_PRODUCT.def_abstract_eval(_shape)
ad.defbilinear(_PRODUCT, _gradient_of_x, _gradient_of_y)
batching.primitive_batchers[_PRODUCT] = _batched
mlir.register_lowering(_PRODUCT, mlir.lower_fun(_einsum, multiple_results=False))
mlir.register_lowering(_PRODUCT, mlir.lower_fun(_einsum_on_cpu, multiple_results=False), "cpu")
