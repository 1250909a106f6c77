"""Lets JAX trace for a device that is not here, through the checks that it makes on that device."""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

from aiem_jax.platform.devices import Device

CUDNN_VERSION = 91000


@contextmanager
def tracing_for(device: Device) -> Iterator[None]:
    """Splash needs nothing. JAX's cuDNN attention asks the machine three things, in private."""
    from jax._src.cudnn import fused_attention_stablehlo as cudnn

    capability = float(device.capability) if device.platform == "cuda" else 0
    with mock.patch.multiple(
        cudnn,
        check_cudnn_version=lambda: CUDNN_VERSION,
        check_compute_capability=lambda least: capability >= float(least),
        is_cuda_compute_capability_equal=lambda exactly: capability == float(exactly),
    ):
        yield
