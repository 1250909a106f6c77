"""A job that needs no data and compiles at once, with faults to order.

As a program, it is one process of a run: toy_job WORKDIR COORDINATOR PROCESS_ID FAULT
"""

import os
import signal
import sys
import time
from types import SimpleNamespace

import flax.linen as nn
import jax
import numpy as np

from aiem_jax.cli import main as cli
from aiem_jax.errors import AiemError
from aiem_jax.platform import files, hosts, runtime
from aiem_jax.settings import Settings
from aiem_jax.systems.evaluation import one_at_a_time, share_out
from aiem_jax.train.lock import locked
from aiem_jax.train.logs import Validation
from aiem_jax.train.loop import Loop
from aiem_jax.train.mesh import make_mesh

WIDTH = 128
BASE = {"steps": 12, "batch_size": 4, "log_every": 1, "checkpoint_every": 3, "validate_every": 6}
NEVER_DUE = {"checkpoint_every": 100, "validate_every": 100}


class ToyJob:
    """Linear regression. `at_step` and `at_video` are called as the work reaches each."""

    validates = True

    def __init__(self, at_step=None, at_video=None, nan_at=None, scores=(), **train):
        values = {f"train.{key}": value for key, value in {**BASE, **train}.items()}
        self.settings, self.objective = Settings().override(values), self
        self.at_step, self.at_video = at_step or (lambda _: None), at_video or (lambda _: None)
        self.nan_at, self.scores = nan_at, iter(scores)

    def initial_params(self, key):
        weights = jax.random.normal(key, (WIDTH, WIDTH))
        return {"weights": nn.LogicallyPartitioned(weights, ("embed", "mlp"))}

    def loss(self, params, frozen, batch, key):
        noisy = batch + jax.random.normal(key, batch.shape)
        return ((noisy @ params["weights"] - batch) ** 2).sum(), np.float32(len(batch))

    def frozen(self, mesh):
        return None

    def starting_params(self, fresh):
        return fresh

    def batches(self, positions):
        self.step = positions.steps.start
        for step in positions.steps:
            rows = np.random.default_rng(step).normal(size=(positions.batch_size, WIDTH))
            yield np.float32(rows[positions.slots] * (np.nan if step + 1 == self.nan_at else 1))

    def flops(self, tokens):  # the loop asks once a step
        self.step += 1
        self.at_step(self.step)
        return 1.0

    def validate(self, params, stop):
        names = [str(number) for number in range(101)]
        *_, whole = share_out(names, one_at_a_time(self.at_video), stop)
        if not whole:
            return None
        return Validation({"cider": next(self.scores, 1.0), "f1": 0.0})


def train(folder, shape=(1, 1, 1), **options):
    loop = Loop(ToyJob(**options), make_mesh(shape), files.absolute(folder))
    loop.run()
    return loop


def send(number):
    os.kill(os.getpid(), number)


def _fail():
    raise AiemError("clip.mp4 is gone")


def _options(fault):
    """FAULT is WHAT-WHERE-PROCESS, as in term-step-1."""
    if fault == "none":
        return {}
    what, where, process = fault.split("-")
    act = {
        "term": lambda: send(signal.SIGTERM),
        "kill": lambda: send(signal.SIGKILL),
        "fail": _fail,
    }
    mine = jax.process_index() == int(process)
    if where == "step":
        return {"at_step": lambda step: mine and step == 4 and act[what](), **NEVER_DUE}
    last = hosts.share(range(101))[-1]  # while the other host has most of its share to go

    def at_video(name):
        if not mine:
            time.sleep(0.2)
            print(f"video {name}", file=sys.stderr)
        elif int(name) == last:
            act[what]()

    return {"at_video": at_video}


def _run(_):
    folder, coordinator, process_id, fault = sys.argv[1:]
    runtime.HEARTBEAT_TIMEOUT_SECONDS = 10
    with runtime.joined(coordinator, 2, int(process_id)), locked(files.absolute(folder)):
        train(folder, (1, 2, 1), **_options(fault))
    return 0


if __name__ == "__main__":
    cli.parse = lambda _: SimpleNamespace(run=_run)
    sys.exit(cli.main())
