from types import SimpleNamespace

import pytest

from aiem_jax.errors import AiemError
from aiem_jax.nn.runtime import Runtime
from aiem_jax.platform import devices
from aiem_jax.platform.devices import Device, peak_flops

PLAIN, CUDNN = Runtime("float32", "plain"), Runtime("bfloat16", "cudnn")


def gpu(kind, capability, version="PJRT C API\ncuda 12080"):
    client = SimpleNamespace(platform_version=version)
    return Device.of(
        SimpleNamespace(
            platform="gpu", device_kind=kind, compute_capability=capability, client=client
        )
    )


@pytest.mark.parametrize(
    ("device", "expected"),
    [
        (Device("cpu"), PLAIN),
        (gpu("Tesla T4", "7.5"), PLAIN),
        (gpu("Tesla V100-SXM2-16GB", "7.0"), PLAIN),
        (gpu("NVIDIA A100-SXM4-40GB", "8.0"), CUDNN),
        (gpu("NVIDIA GeForce RTX 5090", "12.0"), CUDNN),
        (gpu("AMD Instinct MI300X", "gfx942", "rocm 60400"), Runtime("bfloat16", "plain")),
        (gpu("AMD Radeon RX 6800", "gfx1030", "rocm 60400"), PLAIN),
        (Device("tpu", "TPU v3"), Runtime("bfloat16", "plain")),
        (Device.named("TPU v5 lite"), Runtime("bfloat16", "splash")),
    ],
)
def test_the_choice_follows_what_the_device_can_do(device, expected):
    assert Runtime.fastest(device) == expected


@pytest.mark.parametrize("kind", ["H100", "TPU v4"])
def test_float32_takes_no_kernel_that_would_round_it(kind):
    assert Runtime.of(Runtime("float32", "auto"), Device.named(kind)) == PLAIN


def test_a_kernel_that_the_device_lacks_is_refused_by_name():
    with pytest.raises(AiemError, match=r"cudnn, which does not run on this device \(T4\)"):
        Runtime.of(CUDNN, Device.named("T4"))


def test_a_card_does_not_get_the_peak_of_one_with_a_shorter_name():
    kinds = ["NVIDIA L4", "NVIDIA L40", "NVIDIA L40S", "NVIDIA RTX A1000", "NVIDIA T400"]
    assert [peak_flops(kind) for kind in kinds] == [121e12, 181e12, 362e12, None, None]


@pytest.mark.parametrize(
    ("kinds", "teraflops"),
    [
        (["TPU v5e", "TPU v5 lite"], 197),
        (["TPU v5p", "TPU v5"], 459),
        (["TPU v6e", "TPU v6 lite"], 918),
        (["TPU7x", "TPU7"], 2307 / 2),  # JAX sees each of a chip's two cores
        (["NVIDIA GH200 480GB", "NVIDIA GH200 144G HBM3e", "NVIDIA H100 80GB HBM3"], 989),
        (["NVIDIA B200", "NVIDIA B300 SXM6 AC"], 2250),
        (["NVIDIA GB200", "NVIDIA GB300"], 2500),
    ],
)
def test_chips_are_known_by_every_name_that_jax_gives_them(kinds, teraflops):
    assert {peak_flops(kind) for kind in kinds} == {teraflops * 1e12}


@pytest.mark.parametrize(
    ("flags", "chosen", "dtype"),
    [
        ("avx2 avx512_bf16", "", "bfloat16"),
        ("avx2", "", "float32"),
        ("avx2 avx512_bf16", "float32", "float32"),
    ],
)
def test_a_cpu_uses_its_bfloat16_instructions_unless_told_not_to(monkeypatch, flags, chosen, dtype):
    cpuinfo = SimpleNamespace(exists=lambda: True, read_text=lambda: f"flags : {flags}")
    monkeypatch.setattr(devices, "Path", lambda _: cpuinfo)
    monkeypatch.setattr(devices, "_cpu_dtype", devices._cpu_dtype.__wrapped__)
    monkeypatch.setenv("AIEM_CPU_DTYPE", chosen)
    cpu = Device.of(SimpleNamespace(platform="cpu", device_kind="cpu"))
    assert Runtime.fastest(cpu) == Runtime(dtype, "plain")
