"""The one train loop: steps, logs, checkpoints, validation and stopping, for any job."""

import collections
import dataclasses
import logging
import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any, Protocol

import jax
from etils import epath
from jax.sharding import Mesh

from aiem_jax.data.order import Positions
from aiem_jax.errors import AiemError, Stopped
from aiem_jax.nn.layers import Params
from aiem_jax.platform import hosts
from aiem_jax.platform.devices import peak_flops
from aiem_jax.platform.progress import progress
from aiem_jax.settings import Settings
from aiem_jax.train import logs
from aiem_jax.train.checkpoints import Saver
from aiem_jax.train.mesh import local_slots, place_batch, to_local_device
from aiem_jax.train.prefetch import Prefetch
from aiem_jax.train.spare_memory import KeepsInputs, spare_bytes
from aiem_jax.train.step import Metrics, Objective, State, TrainStep
from aiem_jax.train.stopping import StopRequest
from aiem_jax.train.workdir import CHECKPOINTS

STEPS_AHEAD = 2  # the host reads a step's metrics this much later, so the devices never idle
PROFILED_STEPS = 5
log = logging.getLogger(__name__)


class Job(Protocol):
    """What is trained, and on what."""

    @property
    def settings(self) -> Settings: ...

    @property
    def objective(self) -> Objective:
        """Has `initial_params(key)` and `loss(params, frozen, batch, key)`."""

    @property
    def validates(self) -> bool: ...

    def frozen(self, mesh: Mesh) -> Any:
        """The objective's frozen arrays, on the mesh."""

    def starting_params(self, fresh: Params) -> Params:
        """With any pretrained weights in place of fresh ones."""

    def batches(self, positions: Positions) -> Iterator[Any]:
        """This host's rows of each batch, as NumPy arrays."""

    def flops(self, tokens: float) -> float:
        """Of a step whose loss counts so many tokens; 0 if the job does not count them."""

    def validate(self, params: Params, stop: Callable[[], bool]) -> logs.Validation | None:
        """The same result on every host, or None on every host if `stop` cut it short."""


class Loop:
    def __init__(self, job: Job, mesh: Mesh, workdir: epath.Path) -> None:
        self.job, self.mesh, self.workdir, self.train = job, mesh, workdir, job.settings.train
        self.train_step = TrainStep(job.objective, job.settings, mesh)
        self.saver = Saver(workdir / CHECKPOINTS)
        saved = hosts.from_first(self.saver.steps)
        hosts.on_first(lambda: self.saver.keep_only(saved))
        self.start = max(saved, default=0)
        self.logs = logs.Logs(workdir, self.start)
        self.stop = StopRequest(mesh)

    def run(self) -> None:
        """Trains to the last step, or saves and raises `Stopped`."""
        with self.logs.writing_to(self.workdir, self.job.settings), self.stop:
            try:
                state = self._first_state()
                self._validate_if_due(self.start, state)
                if self.start < self.train.steps:
                    self._take_steps(state)
            except Stopped:
                self._finish_saving()
                raise
            except (AiemError, OSError):
                self.saver.wait()
                raise
            self._finish_saving()
            if any(hosts.gather(self.stop.received)):  # too late for a step to carry it
                raise self.stop.stopped(self.train.steps)

    def _first_state(self) -> State:
        if self.start:
            log.info("Resuming from step %d", self.start)
            return self.saver.restore(self.start, self.train_step.abstract)
        state = self.train_step.initial_state()
        return state._replace(params=self.job.starting_params(state.params))

    def _take_steps(self, state: State) -> None:
        train, frozen, seed = self.train, self.job.frozen(self.mesh), self.job.settings.seed
        positions = Positions(
            range(self.start, train.steps),
            train.batch_size,
            local_slots(self.mesh, train.batch_size),
        )
        if isinstance(self.job, KeepsInputs) and self.job.settings.data.on_devices == "auto":
            self.job.spare_bytes = spare_bytes(lambda: self._compiled(state, frozen, positions))
        placed = (
            place_batch(rows, self.mesh, train.batch_size) for rows in self.job.batches(positions)
        )
        self.bar = progress(None, "training", "step", total=train.steps, initial=self.start)
        unread: collections.deque[tuple[int, Metrics]] = collections.deque()
        with (
            Prefetch(placed) as batches,
            self.bar,
            closing(Profile(self.workdir, train.profile_step)) as profile,
        ):
            self.throughput = Throughput(batches, self.start)
            for step in range(self.start + 1, train.steps + 1):
                profile.before(step, state)
                batch, votes = batches.get(), self.stop.votes()
                state, metrics = self.train_step.step(state, frozen, batch, votes, seed)
                unread.append((step, metrics))
                saves, stops = self._save_due(step), False
                # Before a save every loss is read, so no checkpoint follows one that is not finite.
                while len(unread) > (0 if saves or stops else STEPS_AHEAD):
                    stops |= self._record(*unread.popleft())
                if saves or stops:
                    self._finish_saving()
                    self.logs.flush()  # a checkpoint must never be ahead of them
                    self.saver.save(step, state)
                    if stops:
                        raise self.stop.stopped(step)
                    self._validate_if_due(step, state)

    def _compiled(self, state: State, frozen: Any, positions: Positions) -> tuple[Any, Any]:
        """The step, and its first batch. The first call of the step then compiles nothing."""
        [rows] = self.job.batches(dataclasses.replace(positions, steps=positions.steps[:1]))
        batch = place_batch(rows, self.mesh, positions.batch_size)
        arguments = state, frozen, batch, self.stop.votes(), self.job.settings.seed
        step: Any = self.train_step.step
        return step.lower(*arguments).compile(), batch

    def _record(self, step: int, metrics: Metrics) -> bool:
        """Logs a step, and says whether the hosts are to stop."""
        loss, grad_norm, learning_rate, tokens, stop, named = jax.tree.map(
            float, jax.device_get(metrics)
        )
        if not math.isfinite(loss + grad_norm):
            raise self._not_finite(step)
        self.saver.check()
        self.throughput.flops += self.job.flops(tokens)
        if step % self.train.log_every == 0 or step == self.train.steps:
            row = {
                "step": step,
                "loss": loss,
                "grad_norm": grad_norm,
                "learning_rate": learning_rate,
            }
            row |= self.throughput.since_last(step, self.train.batch_size)
            if taken := sorted(named.keys() & row.keys()):
                raise AiemError(f"the loss's metric {taken[0]!r} has a name that the log uses")
            self.logs.add_metrics(row | named)
        self.bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
        self.bar.update()
        return bool(stop)

    def _not_finite(self, step: int) -> AiemError:
        self.saver.wait()
        self.logs.flush()
        kept = max(self.saver.steps(), default=None)
        advice = "try again with a lower train.learning_rate"
        if kept == step - 1:
            advice += f", and if this step fails again, delete {self.saver.path(kept)}"
        return AiemError(
            f"the loss or its gradient is not finite at step {step}. "
            + (f"The checkpoint of step {kept} is kept" if kept else "Nothing was saved yet")
            + f"; {advice}"
        )

    def _save_due(self, step: int) -> bool:
        due = step % self.train.checkpoint_every == 0 or step == self.train.steps
        return due or self._validation_due(step)

    def _validation_due(self, step: int) -> bool:
        due = step % self.train.validate_every == 0 or step == self.train.steps
        return self.job.validates and step > 0 and due

    def _validate_if_due(self, step: int, state: State) -> None:
        """The step is saved first, so a stop can abandon this; the resumed run makes it up."""
        if not self._validation_due(step) or step in self.logs.validated:
            return
        validation = self.job.validate(
            to_local_device(state.params, self.mesh), self.stop.seen_anywhere
        )
        if validation is None:
            raise self.stop.stopped(step)
        self.logs.add_validation(validation.row(step))
        log.info("Step %d: %s", step, validation)

    def _finish_saving(self) -> None:
        """Older checkpoints go only once the newest is whole."""
        self.saver.wait()
        if hosts.is_first():
            saved = self.saver.steps()
            best = logs.best_step(self.logs.validated.values(), saved)
            self.saver.keep_only({*saved[-self.train.keep_checkpoints :], best or 0})


class Throughput:
    """Speed between one logged step and the next, saves and validation included."""

    def __init__(self, batches: Prefetch[Any], step: int) -> None:
        self.batches, self.flops = batches, 0.0
        self.last = (time.perf_counter(), step, 0.0, 0.0)

    def since_last(self, step: int, batch_size: int) -> dict[str, float]:
        now = (time.perf_counter(), step, self.batches.waited, self.flops)
        seconds, steps, waited, flops = (a - b for a, b in zip(now, self.last, strict=True))
        self.last = now
        speed = {
            "examples_per_second": steps * batch_size / seconds,
            "input_wait_share": waited / seconds,
        }
        if flops:
            speed["gflops_per_second"] = flops / seconds / 1e9
        if flops and (peak := peak_flops(jax.devices()[0].device_kind)):
            speed["mfu"] = flops / seconds / (peak * jax.device_count())
        return {name: round(value, 4) for name, value in speed.items()}


class Profile:
    """A trace of a few steps, for TensorBoard's profiler."""

    def __init__(self, workdir: epath.Path, first: int) -> None:
        self.folder, self.first, self.running = workdir / logs.TENSORBOARD, first, False

    def before(self, step: int, state: State) -> None:
        if step == self.first:
            jax.profiler.start_trace(os.fspath(self.folder))
            self.running = True
        elif self.running and step == self.first + PROFILED_STEPS:
            jax.block_until_ready(state)
            self.close()

    def close(self) -> None:
        if self.running:
            self.running = False
            jax.profiler.stop_trace()
