"""Accelerators by the names that users order them by."""

import re
from dataclasses import dataclass

from aiem_jax.errors import AiemError
from aiem_jax.platform.devices import CHIPS, Device

MOST_DEVICES = 65_536
TPUS = {"v4": "TPU v4", "v5e": "TPU v5 lite", "v5p": "TPU v5", "v6e": "TPU v6 lite"}
GPUS = [name for name in CHIPS if " " not in name]
COUNTED_IN_CORES = ("v4", "v5p")  # two to a chip, which JAX sees as one device
# JAX takes 75% of a GPU unless told otherwise. On a TPU, the rest is a margin for error.
GPU_SHARE, TPU_SHARE = 0.75, 0.8


@dataclass(frozen=True)
class Topology:
    device: Device
    devices: int
    memory: float  # bytes of each device

    @property
    def usable(self) -> float:
        return self.memory * (TPU_SHARE if self.device.platform == "tpu" else GPU_SHARE)


def parse_topology(text: str) -> Topology:
    """v5p-32, v5litepod-16, H100, 8xH100, "8 H100s", or 4xA100-40GB for another size of memory."""
    name = text.strip().lower().replace("v5litepod", "v5e")
    tpu = re.fullmatch(rf"(?:tpu[ -]?)?({'|'.join(TPUS)})-(\d{{1,6}})", name)
    models = "|".join(GPUS).lower()
    gpu = re.fullmatch(rf"(?:(\d{{1,6}}) *[x*]? *)?({models})s?(?:[ -](\d{{1,4}}) ?gb)?", name)
    if tpu:
        kind, cores = TPUS[tpu[1]], 1 + (tpu[1] in COUNTED_IN_CORES)
        if int(tpu[2]) % cores:
            raise AiemError(f"{text}: a {tpu[1]} slice is named by its cores, two to a chip")
        found = Topology(Device.named(kind), int(tpu[2]) // cores, CHIPS[kind].gigabytes * 1e9)
    elif gpu:
        kind = gpu[2].upper()
        found = Topology(
            Device.named(kind), int(gpu[1] or 1), int(gpu[3] or CHIPS[kind].gigabytes) * 1e9
        )
    else:
        raise AiemError(
            f"unknown topology {text!r}: give a TPU slice such as v5p-32 ({', '.join(TPUS)}), or "
            f"GPUs such as 8xH100 or 4xA100-40GB ({', '.join(GPUS)})"
        )
    if not 1 <= found.devices <= MOST_DEVICES:
        raise AiemError(f"{text}: a topology has from 1 to {MOST_DEVICES:,} devices")
    return found
