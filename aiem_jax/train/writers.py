"""Where metrics go beside the JSON lines: TensorBoard always, and any that `train.writers` names.

These follow `clu.metric_writers.MetricWriter`, so any of clu's writers can be registered. They do
not inherit from it, since importing it loads TensorFlow.
"""

import importlib.util
import logging
import os
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from etils import epath

from aiem_jax import extensions
from aiem_jax.errors import AiemError
from aiem_jax.extensions import MetricWriter
from aiem_jax.platform import files
from aiem_jax.settings import Settings
from aiem_jax.train.growing_file import GrowingFile

WANDB_ID = "wandb_id.txt"

log = logging.getLogger(__name__)


def named_writers(settings: Settings) -> list[Callable[[epath.Path, Settings], MetricWriter]]:
    names = settings.train.writers.replace(",", " ").split()
    if "wandb" in names and not importlib.util.find_spec("wandb"):
        raise AiemError("train.writers=wandb needs: pip install 'aiem-jax[wandb]'")
    return [extensions.writers[name] for name in names]


class TensorBoard:
    def __init__(self, folder: epath.Path, resumed_at: int) -> None:
        from tensorboard.compat.proto import event_pb2
        from tensorboard.summary.writer.record_writer import RecordWriter

        folder.mkdir(parents=True, exist_ok=True)
        self.file = GrowingFile(folder / f"events.out.tfevents.{time.time():.6f}")
        self.event, self.records = event_pb2.Event, RecordWriter(self.file)
        self._add(file_version="brain.Event:2")
        # Tells TensorBoard to forget what earlier starts logged from this step on.
        self._add(step=resumed_at + 1, session_log={"status": "START"})

    def _add(self, **fields: Any) -> None:
        self.records.write(self.event(wall_time=time.time(), **fields).SerializeToString())

    def write_hparams(self, hparams: Mapping[str, Any]) -> None:
        """They are in run.json."""

    def write_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items()]
        self._add(step=step, summary={"value": values})

    def flush(self) -> None:
        self.file.flush()

    close = flush


@extensions.register_writer("wandb")
class WeightsAndBiases:
    """Its own variables, such as WANDB_PROJECT and WANDB_MODE, say where the run goes."""

    def __init__(self, workdir: epath.Path, settings: Settings) -> None:
        import wandb

        id_file = workdir / WANDB_ID  # so that a resumed run goes on under one id
        self.run: Any = None
        try:
            if id_file.exists():
                with suppress(wandb.errors.CommError):  # a deleted run's id only times out
                    self.run = _start_wandb(workdir, id_file.read_text().strip())
            if self.run is None:
                self.run = _start_wandb(workdir, uuid.uuid4().hex)
                if id_file.exists():
                    log.warning(
                        "Weights & Biases cannot resume run %s, which may have been deleted. "
                        "Metrics go to a new run, which %s now names.",
                        *(id_file.read_text().strip(), id_file),
                    )
                files.write_text(id_file, self.run.id)
        except wandb.Error as error:
            resumed = f" the run that {id_file} names, or a new one" if id_file.exists() else ""
            raise AiemError(f"Weights & Biases cannot start{resumed}: {error}") from None
        # Its own step may never go back, and a resumed run takes some steps again.
        self.run.define_metric("*", step_metric="step")

    def write_hparams(self, hparams: Mapping[str, Any]) -> None:
        self.run.config.update(dict(hparams), allow_val_change=True)

    def write_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        self.run.log({"step": step, **scalars})

    def flush(self) -> None:
        """It uploads in the background."""

    def close(self) -> None:
        self.run.finish()


def _start_wandb(workdir: epath.Path, id: str) -> Any:
    import wandb

    workdir = files.absolute(workdir)
    is_stage = (workdir.parent / "run.json").exists()  # a later stage, inside its run's folder
    name = os.environ.get("WANDB_NAME", workdir.parent.name if is_stage else workdir.name)
    return wandb.init(
        project=os.environ.get("WANDB_PROJECT", "aiem-jax"),
        name=f"{name}/{workdir.name}" if is_stage else name,
        id=id,
        resume="allow",
        dir=None if files.is_remote(workdir) else os.fspath(workdir),
        settings=wandb.Settings(console="off"),
    )
