"""How a module's arithmetic is done, and the choice of that for a device."""

from dataclasses import dataclass
from typing import Any, Protocol

import jax
from flax import traverse_util

from aiem_jax.errors import AiemError
from aiem_jax.nn.products import LARGE_MATRIX
from aiem_jax.platform.devices import Device

# Options for an outermost `jax.jit`. By default, XLA uses half the width of a CPU's AVX-512 units.
WIDE_VECTORS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
# Or a CPU converts all layers' weights before it uses the first, in up to 1.3 GB of scratch memory.
FRUGAL = WIDE_VECTORS | {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}


class RuntimeChoices(Protocol):
    """The fields of a `Runtime`, where "auto" leaves one to the device."""

    @property
    def dtype(self) -> str: ...
    @property
    def attention(self) -> str: ...
    @property
    def remat(self) -> bool: ...


@dataclass(frozen=True)
class Runtime:
    """None of it changes the weights. The default works on every device."""

    dtype: str = "float32"  # or bfloat16; weights are float32 in both
    attention: str = "plain"  # or cudnn or splash, which have no forward-mode derivative
    remat: bool = False  # recompute each block in the backward pass

    @classmethod
    def fastest(cls, device: Device | None = None) -> "Runtime":
        """For a device, or for this host's."""
        return cls.of(cls("auto", "auto"), device)

    @classmethod
    def of(cls, choices: RuntimeChoices, device: Device | None = None) -> "Runtime":
        device = device or Device.of(jax.local_devices()[0])
        dtype, attention, kernel = choices.dtype, choices.attention, device.attention_kernel
        if dtype == "auto":
            dtype = "bfloat16" if device.fast_bfloat16 else "float32"
        if attention == "auto":  # the kernels do not multiply at float32's precision
            attention = kernel if kernel and dtype == "bfloat16" else "plain"
        interpreted = (attention, device.platform) == ("splash", "cpu")
        if attention not in ("plain", kernel) and not interpreted:
            raise AiemError(
                f"compute.attention is {attention}, which does not run on this device "
                f"({device.kind}): use --config.compute.attention=auto"
            )
        return cls(dtype, attention, choices.remat)


def for_inference(params: dict[str, Any], runtime: Runtime) -> dict[str, Any]:
    """With the large matrices already in the type that they are multiplied in."""
    dtype = jax.numpy.dtype(runtime.dtype)

    def cast(path: Any, array: jax.Array) -> jax.Array:
        large = path[-1].key in ("kernel", "embedding")
        return array.astype(dtype) if large and array.dtype != dtype else array

    return jax.tree.map_with_path(cast, params)


def for_search(params: dict[str, Any], runtime: Runtime) -> dict[str, Any]:
    """`for_inference`, with a text decoder's matrices the way round that is faster on this host."""
    params = for_inference(params, runtime)
    if jax.default_backend() != "cpu":
        return params
    flat = traverse_util.flatten_dict(params)
    for path, array in list(flat.items()):
        if path[-6:-4] == ("text", "stack") and path[-1] == "kernel" and array.size >= LARGE_MATRIX:
            flat[*path[:-1], "weight"] = flat.pop(path).T
    return traverse_util.unflatten_dict(flat)
