import os
import subprocess
import sys

import pytest

from aiem_jax.errors import AiemError
from aiem_jax.plan import check

BARE = "jax,flax,optax,orbax-checkpoint,numpy"


def run_bare(packages, *command, devices=1):
    environment = {**os.environ, "JAX_NUM_CPU_DEVICES": str(devices)}
    words = [sys.executable, "tests/bare.py", packages, *command]
    return subprocess.run(words, env=environment, capture_output=True, text=True, check=False)


def test_a_kernel_that_ignores_its_mask_fails_the_check(monkeypatch):
    attend = check.attend
    monkeypatch.setattr(check, "attend", lambda query, key, value, *_: attend(query, key, value))
    with pytest.raises(AiemError, match="attention is wrong here: the segments' is"):
        check.Check().attention()


@pytest.mark.slow
def test_the_check_passes_in_a_bare_checkout(tmp_path):
    done = run_bare(BARE, "-m", "aiem_jax", "check", "--workdir", str(tmp_path), devices=2)
    assert done.returncode == 0, done.stderr
    parts = [line.split()[0] for line in done.stdout.splitlines() if not line.startswith(" ")]
    assert parts == ["devices", "attention", "training", "checkpoint", "decoding", "All"]
    assert list(tmp_path.iterdir()) == []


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

speed.Benchmark.matmul_rate = 1.0
speed.main()
"""


@pytest.mark.slow
def test_the_speed_benchmark_runs_in_a_bare_checkout_with_pytorch(tmp_path):
    """At a tiny size, since only the imports and the calls are in question."""
    (tmp_path / "tiny.py").write_text(TINY_BENCHMARK)
    rows = ["encode", "train_cached", "decode_live", "train_with_input"]
    done = run_bare(f"{BARE},torch", str(tmp_path / "tiny.py"), "--repeats=1", *rows)
    assert done.returncode == 0, done.stderr
    assert [line.split()[0] for line in done.stdout.splitlines()] == rows
    assert "towers from PyTorch alone" in done.stderr
