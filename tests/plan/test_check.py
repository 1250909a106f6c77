import importlib
import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from aiem_jax.errors import AiemError
from aiem_jax.plan import check
from aiem_jax.platform.devices import Device

BARE = "jax,flax,optax,orbax-checkpoint,numpy"


def run_bare(packages, *command, devices=1):
    environment = {**os.environ, "JAX_NUM_CPU_DEVICES": str(devices)}
    words = [sys.executable, "tests/bare.py", packages, *command]
    return subprocess.run(words, env=environment, capture_output=True, text=True, timeout=600)


def test_a_kernel_that_ignores_its_mask_fails_the_check(monkeypatch):
    attend = check.attend
    monkeypatch.setattr(check, "attend", lambda query, key, value, *_: attend(query, key, value))
    with pytest.raises(AiemError, match="attention is wrong here: the segments' is"):
        check.Check().attention()


@pytest.mark.slow
def test_on_a_small_gpu_the_check_takes_the_papers_step_in_parts(monkeypatch):
    card = SimpleNamespace(memory_stats=lambda: {"bytes_limit": 6e9})
    monkeypatch.setattr(jax, "local_devices", lambda: [card])
    monkeypatch.setattr(Device, "of", lambda _: Device.named("L4"))
    made = check.Check()
    assert "bfloat16, cudnn attention" in made.devices() and made.devices().endswith("to fit")
    assert made.plan.memory().total < 6e9
    assert sum(made.plan.parameters.values()) > 180e6


@pytest.mark.slow
def test_the_check_passes_in_a_bare_checkout(tmp_path):
    done = run_bare(BARE, "-m", "aiem_jax", "check", "--workdir", str(tmp_path), devices=2)
    assert done.returncode == 0, done.stderr
    parts = [line.split()[0] for line in done.stdout.splitlines() if not line.startswith(" ")]
    assert parts == ["devices", "attention", "training", "checkpoint", "decoding", "All"]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_the_check_passes_in_two_processes_that_share_no_folder():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        flags = ["--coordinator", f"127.0.0.1:{free.getsockname()[1]}", "--processes", "2"]
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(
            lambda index: run_bare(BARE, "-m", "aiem_jax", "check", *flags, "--process-id", index),
            "01",
        )
    assert (first.returncode, second.returncode) == (0, 0), first.stderr + second.stderr
    assert "on 2 process(es)" in first.stdout and first.stdout.endswith("All is well.\n")
    assert second.stdout == ""


@pytest.mark.slow
def test_other_packages_are_really_blocked(tmp_path):
    (tmp_path / "script.py").write_text("import numpy, tqdm")
    assert "import of tqdm halted" in run_bare(BARE, str(tmp_path / "script.py")).stderr


TINY_BENCHMARK = """
import sys
sys.path[:0] = ["benchmarks", "."]
import speed_workload
from aiem_jax.backbones import clip

for tower in ("vision_config", "text_config"):
    clip.PAPER_CONFIG[tower] |= clip.sizes(32, 1, 4)
paper = speed_workload.Workload.settings.fget
small = {"model.width": 32, "model.mlp_width": 32, "model.queries": 4, "vision.frame_size": 14}
small |= {"model.reducer_layers": 1, "model.segment_layers": 1, "decoder.layers": 1}
speed_workload.Workload.settings = property(lambda work: paper(work).override(small))
import speed

speed.MATRIX_SIDE, speed.MEMORY_BYTES = 256, 1 << 20
speed.main()
"""


@pytest.mark.slow
def test_the_speed_benchmark_runs_in_a_bare_checkout_with_pytorch(tmp_path):
    """At a tiny size, since only the imports and the calls are in question."""
    (tmp_path / "tiny.py").write_text(TINY_BENCHMARK)
    rows = ["encode", "train_cached", "decode_live", "train_with_input"]
    done = run_bare(
        f"{BARE},torch", str(tmp_path / "tiny.py"), "--repeats=1", "--no-compile", *rows
    )
    assert done.returncode == 0, done.stderr
    assert [line.split()[0] for line in done.stdout.splitlines()] == rows
    assert "towers from PyTorch alone" in done.stderr
    assert done.stdout.count("ceiling") == 3


@pytest.mark.slow
def test_the_speed_benchmark_races_the_span_head(tmp_path):
    (tmp_path / "tiny.py").write_text(TINY_BENCHMARK)
    options = ["--repeats=1", "--no-compile", "--json", "span_step", "span_captions"]
    words = [sys.executable, tmp_path / "tiny.py", *options]
    done = subprocess.run(words, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert [row["ceiling"] > 0 for row in json.loads(done.stdout).values()] == [True, True]


def test_a_searchs_ceiling_is_set_by_arithmetic_for_many_rows_and_by_memory_for_few(monkeypatch):
    monkeypatch.syspath_prepend("benchmarks")
    ceiling = importlib.import_module("speed_ceiling")
    costs = ceiling.search({"kernel": np.zeros(100)}, "bfloat16", np.array([1, 2, 2, 3]), beams=5)
    # The steps have 4, 15 and 5 rows, and reading the weights takes as long as 10 rows.
    assert ceiling.Rates(flops=200, bytes=20).least_seconds(costs) == 10 + 15 + 10
