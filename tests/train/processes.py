"""Starts `aiem`, or the toy job, as real processes on loopback."""

import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import jax
import numpy as np

from aiem_jax.platform import files
from aiem_jax.train import logs
from aiem_jax.train.checkpoints import Checkpoints

ROOT = Path(__file__).resolve().parents[2]
TIMEOUT_SECONDS = 600


@contextmanager
def started(words, devices=1, module="aiem_jax"):
    """Without Java on PATH, which validation would take longer to start than to finish."""
    env = {
        **os.environ,
        "JAX_NUM_CPU_DEVICES": str(devices),
        "JAX_PLATFORMS": "cpu",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "PATH": os.path.dirname(sys.executable),
    }
    env = {name: value for name, value in env.items() if "_proxy" not in name.lower()}
    command = [sys.executable, "-m", module, *map(str, words)]
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        process = subprocess.Popen(command, stdout=out, stderr=err, env=env, cwd=ROOT)
        process.outputs = (out, err)
        try:
            yield process
        finally:
            process.kill()
            process.wait()


def finished(process):
    process.wait(TIMEOUT_SECONDS)
    for file in process.outputs:
        file.seek(0)
    texts = [file.read() for file in process.outputs]
    return subprocess.CompletedProcess(process.args, process.returncode, *texts)


def run(words, **options):
    with started(words, **options) as process:
        return finished(process)


def run_two(words_of, **options):
    """`words_of(coordinator, process_id)` gives each one's arguments."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        coordinator = f"127.0.0.1:{free.getsockname()[1]}"
    with ExitStack() as stack:
        both = [stack.enter_context(started(words_of(coordinator, n), **options)) for n in (0, 1)]
        return [finished(process) for process in both]


def aiem_twice(words, devices=2):
    return run_two(
        lambda address, n: [*words, "--coordinator", address, "--processes", 2, "--process-id", n],
        devices=devices,
    )


def logged(folder, key="step", name=logs.METRICS):
    return [row[key] for row in logs.read_rows(files.absolute(folder) / name)]


def checkpoints(folder):
    return Checkpoints(files.absolute(folder) / "checkpoints")


def weights(folder):
    """Of the latest checkpoint, as one row."""
    saved = checkpoints(folder)
    arrays = jax.tree.leaves(saved.read_params(saved.steps()[-1]))
    return np.concatenate([array.ravel() for array in arrays])
