"""Asynchronous Orbax checkpoints, one folder a step. Only finished ones are ever listed."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from aiem_jax import files, hosts
from aiem_jax.errors import AiemError
from aiem_jax.inference.model_folder import lone_checkpointer
from aiem_jax.models.layers import Params
from aiem_jax.training.step import State

VERSION = 1


class Checkpoints:
    def __init__(self, folder: epath.Path) -> None:
        self.folder = folder

    def steps(self) -> list[int]:
        if not self.folder.exists():
            return []
        named = (path for path in self.folder.iterdir() if path.name.isdigit())
        return sorted(int(path.name) for path in named if ocp.utils.is_checkpoint_finalized(path))

    def path(self, step: int) -> epath.Path:
        return self.folder / str(step)

    def keep_only(self, steps: Collection[int]) -> None:
        """Deletes the others, and whatever an interrupted save left. No save may be under way."""
        if hosts.is_first() and self.folder.exists():
            for path in list(self.folder.iterdir()):
                if path.name.isdigit() and int(path.name) not in steps:
                    # First made invisible, so that a half-deleted one is never listed.
                    if files.is_remote(path):
                        (path / "commit_success.txt").unlink(missing_ok=True)
                    else:
                        path = path.rename(path.with_suffix(".deleted"))
                    path.rmtree()
                elif path.suffix == ".deleted" or ".orbax-checkpoint-tmp" in path.name:
                    path.rmtree()

    def restore(self, step: int, abstract: State) -> State:
        """Straight into the shardings of `abstract`, whatever mesh it was saved from."""
        item = abstract._asdict()
        arguments = ocp.args.PyTreeRestore(item, ocp.checkpoint_utils.construct_restore_args(item))
        with self._naming(step, "read"), ocp.PyTreeCheckpointer() as checkpointer:
            return State(**checkpointer.restore(self.path(step), arguments))

    def read_params(self, step: int) -> Params:
        """Into this host's memory, without the other hosts."""
        with self._naming(step, "read"), lone_checkpointer() as checkpointer:
            item = {"params": checkpointer.metadata(self.path(step)).item_metadata.tree["params"]}
            as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), item)
            arguments = ocp.args.PyTreeRestore(item, as_numpy, partial_restore=True)
            return checkpointer.restore(self.path(step), arguments)["params"]

    @contextmanager
    def _naming(self, step: int, verb: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Orbax and TensorStore raise many kinds
            cause = str(error).split(" [")[0].strip().partition("\n")[0][:300]
            raise AiemError(f"cannot {verb} the checkpoint {self.path(step)}: {cause}") from None


class Saver(Checkpoints):
    """Writes in the background while training goes on. All hosts must make the same calls."""

    def __init__(self, folder: epath.Path) -> None:
        super().__init__(folder)
        self.checkpointer: Any = ocp.AsyncCheckpointer(
            ocp.PyTreeCheckpointHandler(), timeout_secs=3600
        )
        self.saving = 0

    def save(self, step: int, state: State) -> None:
        self.wait()
        self.saving = step
        with self._naming(step, "write"):
            self.checkpointer.save(
                self.path(step), state._asdict(), custom_metadata={"format_version": VERSION}
            )

    def wait(self) -> None:
        with self._naming(self.saving, "write"):
            self.checkpointer.wait_until_finished()
