"""What each kind of accelerator can do."""

# Dense bfloat16 FLOP/s of one device as JAX counts devices, from the makers' data sheets.
PEAK_FLOPS = {
    "TPU v4": 275e12,
    "TPU v5 lite": 197e12,
    "TPU v5": 459e12,
    "TPU v6 lite": 918e12,
    "A100": 312e12,
    "H100 PCIe": 756e12,
    "H100": 989e12,
    "H200": 989e12,
    "L40S": 362e12,
    "L4": 121e12,
}


def peak_flops(device_kind: str) -> float | None:
    return next((peak for kind, peak in PEAK_FLOPS.items() if kind in device_kind), None)
