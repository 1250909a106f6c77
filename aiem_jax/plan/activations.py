"""Estimates the memory that a traced function's intermediate arrays take at their peak.

It reads the jaxpr, so it knows nothing of the model, and needs no compiler for the target.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jax.extend.core import Jaxpr, Literal

# The batch size to trace with. It is prime, so its multiples are the arrays that grow with a batch.
ROWS = 1009

CALLS = {"jit", "pjit", "closed_call", "checkpoint", "remat", "remat2"}
CALLS |= {"custom_jvp_call", "custom_vjp_call"}
# These read and write whole arrays. A compiler can fuse any other operation into its readers.
KERNELS = {
    "dot_general",
    "bfloat16_product",
    "cond",
    "while",
    "scan",
    "pallas_call",
    "sort",
    "top_k",
}
KERNELS |= {"dot_product_attention_fwd_wrapper", "dot_product_attention_bwd_wrapper"}  # cuDNN's
STORED = {"gather", "scatter", "scatter-add", "argmax", "cumsum", "random_bits", "concatenate"}
STORED |= {"exp", "erf", "tanh", "logistic", "div", "reduce_sum", "reduce_max", "transpose"}


@dataclass(eq=False)
class _Array:
    size: int  # bytes for each row of the batch
    made_at: int | None = None  # None while it takes no memory
    last_read: int = 0
    sources: frozenset["_Array"] = frozenset()  # what a fused one is computed from


_Operation = tuple[str, list[_Array], list[_Array]]  # name, inputs, outputs


def peak_bytes_per_row(jaxpr: Jaxpr) -> int:
    """Of a function that was traced with a batch of `ROWS`. Its arguments are not counted."""
    operations: list[_Operation] = []
    results = _flatten(jaxpr, [_Array(0) for _ in jaxpr.invars], operations)
    operations = _needed(operations, set(results))
    for now, operation in enumerate(operations):
        _run(now, *operation)
    changes = [0] * (len(operations) + 1)
    for array in (array for _, _, outputs in operations for array in outputs):
        if array.made_at is not None:
            changes[array.made_at] += array.size
            last = max(array.made_at, array.last_read)
            overwritten = last > array.made_at and operations[last][0] not in KERNELS
            changes[last + (not overwritten)] -= array.size
    return max(itertools.accumulate(changes))


def _flatten(jaxpr: Jaxpr, arguments: Sequence[_Array], into: list[_Operation]) -> list[_Array]:
    known: dict[Any, _Array] = dict(zip(jaxpr.invars, arguments, strict=True))

    def read(variables: Sequence[Any]) -> list[_Array]:
        return [_Array(0) if isinstance(v, Literal) else known.get(v, _Array(0)) for v in variables]

    for equation in jaxpr.eqns:
        name, inputs = equation.primitive.name, read(equation.invars)
        if name in CALLS:
            inner = equation.params.get("jaxpr") or equation.params["call_jaxpr"]
            outputs = _flatten(getattr(inner, "jaxpr", inner), inputs, into)
        else:
            outputs = [_Array(_size(variable.aval)) for variable in equation.outvars]
            into.append((name, inputs, outputs))
        known.update(zip(equation.outvars, outputs, strict=True))
    return read(jaxpr.outvars)


def _size(array: Any) -> int:
    return 0 if array.size % ROWS else array.size // ROWS * array.dtype.itemsize


def _needed(operations: list[_Operation], wanted: set[_Array]) -> list[_Operation]:
    kept = []
    for operation in reversed(operations):
        if wanted.intersection(operation[2]):
            wanted.update(operation[1])
            kept.append(operation)
    return kept[::-1]


def _run(now: int, name: str, inputs: list[_Array], outputs: list[_Array]) -> None:
    read: set[_Array] = set()
    for array in inputs:
        read |= {array} if array.made_at is not None else array.sources
        if name in KERNELS and array.made_at is None:
            is_view = [source.size for source in array.sources] == [array.size]
            if not is_view:
                array.made_at = array.last_read = now
    for array in read:
        array.last_read = now
    for array in outputs:
        # Recomputing it is free only while that keeps no more alive than storing it would.
        if name in KERNELS | STORED or sum(source.size for source in read) > 1.5 * array.size:
            array.made_at = now
        else:
            array.sources = frozenset(source for source in read if source.size)
