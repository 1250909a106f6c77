"""What each kind of accelerator can do."""

import functools
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple


class Chip(NamedTuple):
    """One device as JAX counts devices, from its maker's data sheet."""

    peak_flops: float  # dense, in bfloat16; in float32 where there is no bfloat16
    gigabytes: int
    capability: str = ""  # NVIDIA's compute capability, or AMD's architecture


# By the words that occur in JAX's `device_kind`. A longer name comes before the one that it holds.
CHIPS = {
    "TPU v2": Chip(23e12, 8),  # a core: half a chip
    "TPU v3": Chip(61.5e12, 16),  # a core
    "TPU v4 lite": Chip(137e12, 8),
    "TPU v4": Chip(275e12, 32),
    "TPU v5 lite": Chip(197e12, 16),
    "TPU v5": Chip(459e12, 95),
    "TPU v6 lite": Chip(918e12, 32),
    "TPU 7": Chip(1153.5e12, 96),  # a core
    "T4": Chip(8.1e12, 16, "7.5"),
    "V100": Chip(15.7e12, 16, "7.0"),
    "A100": Chip(312e12, 80, "8.0"),
    "A800": Chip(312e12, 80, "8.0"),
    "A30": Chip(165e12, 24, "8.0"),
    "A40": Chip(149.7e12, 48, "8.6"),
    "A10": Chip(125e12, 24, "8.6"),
    "A10G": Chip(70e12, 24, "8.6"),
    "H100 PCIe": Chip(756e12, 80, "9.0"),
    "H100 NVL": Chip(835e12, 94, "9.0"),
    "H100": Chip(989e12, 80, "9.0"),
    "H200 NVL": Chip(835e12, 141, "9.0"),
    "H200": Chip(989e12, 141, "9.0"),
    "H800 PCIe": Chip(756e12, 80, "9.0"),
    "H800": Chip(989e12, 80, "9.0"),
    "H20": Chip(148e12, 96, "9.0"),
    "GH200": Chip(989e12, 96, "9.0"),
    "B200": Chip(2250e12, 180, "10.0"),
    "GB200": Chip(2500e12, 186, "10.0"),
    "B300": Chip(2250e12, 270, "10.3"),
    "GB300": Chip(2500e12, 279, "10.3"),
    "L40S": Chip(362e12, 48, "8.9"),
    "L40": Chip(181e12, 48, "8.9"),
    "L4": Chip(121e12, 24, "8.9"),
    "MI300X": Chip(1307e12, 192, "gfx942"),
    "MI325X": Chip(1307e12, 256, "gfx942"),
    "MI350X": Chip(2300e12, 288, "gfx950"),
    "MI355X": Chip(2500e12, 288, "gfx950"),
}
# Other names that the same chips give, depending on the runtime's version.
OTHER_NAMES = {
    "TPU v5e": "TPU v5 lite",
    "TPU v5p": "TPU v5",
    "TPU v6e": "TPU v6 lite",
    "TPU7": "TPU 7",
    "TPU7x": "TPU 7",
}


@dataclass(frozen=True)
class Device:
    platform: str  # cpu, cuda, rocm or tpu
    kind: str = ""
    capability: str = ""  # as in `Chip`; for a CPU, the type that it multiplies fastest

    @classmethod
    def of(cls, device: Any) -> "Device":
        """From one of `jax.devices()`, which calls both makers' cards "gpu"."""
        if device.platform == "cpu":
            return cls("cpu", device.device_kind, os.environ.get("AIEM_CPU_DTYPE") or _cpu_dtype())
        if device.platform != "gpu":
            return cls(device.platform, device.device_kind)
        maker = "rocm" if "rocm" in device.client.platform_version.lower() else "cuda"
        return cls(maker, device.device_kind, str(device.compute_capability))

    @classmethod
    def named(cls, kind: str) -> "Device":
        """One of `CHIPS`, which need not be here."""
        capability = CHIPS[kind].capability
        maker = "rocm" if capability.startswith("gfx") else "cuda"
        return cls(maker if capability else "tpu", kind, capability)

    @property
    def fast_bfloat16(self) -> bool:
        if self.platform == "cuda":
            return float(self.capability) >= 8  # Ampere
        if self.platform == "rocm":
            return not self.capability.startswith(("gfx8", "gfx900", "gfx906", "gfx10"))
        return self.platform == "tpu" or self.capability == "bfloat16"

    @property
    def attention_kernel(self) -> str | None:
        """The fused attention that runs on it."""
        if self.platform == "cuda" and self.fast_bfloat16:
            return "cudnn"
        if self.platform == "tpu" and self.kind not in ("TPU v2", "TPU v3"):
            return "splash"
        return None


@functools.cache
def _cpu_dtype() -> str:
    """Without instructions for it, bfloat16 takes a CPU twice as long as float32."""
    flags = Path("/proc/cpuinfo")
    return "bfloat16" if flags.exists() and "bf16" in flags.read_text() else "float32"


def peak_flops(device_kind: str) -> float | None:
    kind = OTHER_NAMES.get(device_kind, device_kind)
    known = (chip for name, chip in CHIPS.items() if re.search(rf"\b{name}\b", kind))
    return next((chip.peak_flops for chip in known), None)
