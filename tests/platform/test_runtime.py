"""Starting JAX on several hosts: their GPUs under Slurm, their compile caches, and NFS."""

import logging
import os
import subprocess
import sys

import jax
import pytest
from etils import epath

from aiem_jax.errors import AiemError
from aiem_jax.platform import hosts, runtime
from tests import fake_bucket
from tests.train.processes import run_two

MODULE = "tests.platform.test_runtime"
EIGHT = {"CUDA_VISIBLE_DEVICES": "0,1,2,3,4,5,6,7", "SLURM_GPUS_ON_NODE": "8"}


def devices_under_srun(monkeypatch, tasks, task, **environment):
    """What JAX is told to use; [] is all that the task sees, and None leaves it to JAX."""
    told = {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **options: told.update(options))
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    srun = {"SLURM_STEP_TASKS_PER_NODE": tasks, "SLURM_LOCALID": str(task), "SLURM_NODEID": "2"}
    monkeypatch.setattr(os, "environ", srun | environment)
    runtime._initialize("auto", None, None)
    return told["local_device_ids"]


@pytest.mark.parametrize(
    ("tasks", "task", "environment", "devices"),
    [
        ("8(x4)", 5, EIGHT, [5]),
        ("1(x4)", 0, EIGHT, []),
        ("1(x4)", 0, {}, []),
        ("8(x2),2,8", 1, EIGHT, [4, 5, 6, 7]),
        ("8(x4)", 5, {**EIGHT, "CUDA_VISIBLE_DEVICES": "0", "SLURM_GPUS_PER_TASK": "1"}, []),
        ("8(x4)", 5, {"CUDA_VISIBLE_DEVICES": "5"}, []),
        ("2(x4)", 1, {"CUDA_VISIBLE_DEVICES": "0,1", "SLURM_GPUS_PER_TASK": "a100:2"}, []),
        ("8(x4)", 5, {**EIGHT, "SLURM_GPUS_PER_TASK": "1"}, [5]),  # with --gpu-bind=none
        ("2(x4)", 1, {"ROCR_VISIBLE_DEVICES": "2,3,6,7"}, [2, 3]),
        ("8(x4)", 5, {**EIGHT, "JAX_LOCAL_DEVICE_IDS": "3"}, None),
        ("2(x4)", 1, {}, None),
    ],
)
def test_slurm_tasks_share_their_nodes_gpus(monkeypatch, tasks, task, environment, devices):
    assert devices_under_srun(monkeypatch, tasks, task, **environment) == devices


def test_tasks_that_would_leave_gpus_idle_are_refused(monkeypatch):
    with pytest.raises(AiemError, match="3 tasks cannot share a node's 8 GPUs"):
        devices_under_srun(monkeypatch, "3(x4)", 0, **EIGHT)


def test_a_folder_that_nfs_remembers_as_absent_is_waited_for(tmp_path, monkeypatch):
    """The first host has made it. This one learns so only by opening the folder above it."""
    folder, opened = epath.Path(tmp_path / "run"), []
    folder.mkdir()
    real_open, real_mkdir = os.open, type(folder).mkdir

    def mkdir(path, **options):
        if os.fspath(tmp_path) not in opened:
            raise FileExistsError(path)
        real_mkdir(path, **options)

    monkeypatch.setattr(os, "open", lambda p, *rest: opened.append(str(p)) or real_open(p, *rest))
    monkeypatch.setattr(type(folder), "mkdir", mkdir)
    assert hosts.apart(folder) == []
    assert list(folder.iterdir()) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "shared", "cached"),
    [("gpu", True, True), ("gpu", False, False), ("cpu", True, False)],
)
def test_only_accelerators_that_share_a_compile_cache_use_it(tmp_path, backend, shared, cached):
    results = run_two(
        lambda address, n: [tmp_path / ("both" if shared else str(n)), address, n, backend],
        module=MODULE,
    )
    assert [result.returncode for result in results] == [0, 0], results[0].stderr
    assert any(path.is_file() for path in tmp_path.rglob("*")) == cached


def test_orbax_can_still_warn(monkeypatch):
    monkeypatch.setattr(runtime, "keep_freed_memory", lambda: None)
    with runtime.joined(None, None, None):
        assert logging.getLogger("absl").isEnabledFor(logging.WARNING)


def test_buckets_are_read_without_tensorflow_or_remembered_listings():
    code = (
        "import sys; from aiem_jax.platform import files; files.absolute('.').exists(); "
        "folder = files.absolute(sys.argv[1]); files.write_text(folder / 'a', ''); "
        "assert len(files.children(folder)) == 1 and 'tensorflow' not in sys.modules; "
        "assert not folder._backend.fs(folder).dircache.use_listings_cache; "
        "print(type(folder._backend.fs(folder)))"
    )
    with fake_bucket.serving() as bucket:
        environment = {k: v for k, v in bucket.environment.items() if k != "EPATH_USE_TF"}
        words = [sys.executable, "-c", code, f"gs://{fake_bucket.NAME}/run"]
        used = subprocess.check_output(words, env=environment, text=True)
    assert "ExtendedGcsFileSystem" in used  # gcsfs's default, which users get


def test_importing_leaves_the_environment_alone():
    code = (
        "import os; before = dict(os.environ); import aiem_jax.platform.files, aiem_jax.cli.main; "
        "assert dict(os.environ) == before"
    )
    subprocess.run([sys.executable, "-c", code], check=True, env={})


if __name__ == "__main__":  # one of two hosts, which compiles a program
    jax.config.update("jax_compilation_cache_dir", sys.argv[1])
    jax.default_backend = lambda: sys.argv[4]
    with runtime.joined(sys.argv[2], 2, int(sys.argv[3])):
        jax.jit(lambda x: x + 1)(1.0)
