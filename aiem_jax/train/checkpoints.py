"""Asynchronous Orbax checkpoints, one folder a step. Only finished ones are ever listed.

Orbax's CheckpointManager is not used, because it deletes a user's files along with an old step's
folder. It also wants a step's scores when it saves, and a step is saved before it is validated.
"""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from etils import epath, epy

from aiem_jax.errors import AiemError, some_of
from aiem_jax.migrations.weights import stored_names, todays_names
from aiem_jax.nn.layers import Params
from aiem_jax.platform import files, hosts, own_folders
from aiem_jax.train.model_folder import (
    COMMITTED,
    MISMATCH,
    ORBAX_FILES,
    checksum,
    lone_checkpointer,
    short_cause,
)
from aiem_jax.train.step import State

with epy.lazy_imports():  # `aiem prepare` needs none of it
    import orbax.checkpoint as ocp

VERSION = 3  # version 1 had no checksums


@jax.jit
def _sums(state: State) -> dict[str, jax.Array]:
    return {name: checksum(arrays) for name, arrays in state._asdict().items()}


def _checksums(state: State) -> dict[str, int]:
    return {name: int(value) for name, value in _sums(state).items()}


def _notes(metadata: Any) -> tuple[int, dict[str, int] | None]:
    """A checkpoint's format version, and the checksums that were written with it."""
    notes = metadata.custom_metadata or {}
    if (version := notes.get("format_version", 1)) > VERSION:
        raise AiemError(f"a checkpoint has format version {version}: upgrade aiem-jax")
    return version, notes.get("checksums")


def _foreign(folder: epath.Path) -> list[str]:
    """What a user has put in a checkpoint's place. Such a one is never deleted."""
    if os.path.islink(folder) or (folder.exists() and not folder.is_dir()):
        return [folder.name]
    names = own_folders.names_below(folder)
    return [name for name in names if not re.fullmatch(ORBAX_FILES, name)]


def _require_own(folder: epath.Path) -> None:
    if others := _foreign(folder):
        raise AiemError(f"saving {folder} would delete {some_of(others)}: move that away")


class Checkpoints:
    def __init__(self, folder: epath.Path) -> None:
        self.folder = folder

    def steps(self) -> list[int]:
        return [step for step in self._begun() if (self.path(step) / COMMITTED).exists()]

    def _begun(self) -> list[int]:
        names = [path.name for path in files.children(self.folder)] if self.folder.is_dir() else []
        return sorted(int(name) for name in names if re.fullmatch("[1-9][0-9]*", name))

    def path(self, step: int) -> epath.Path:
        return self.folder / str(step)

    def keep_only(self, steps: Collection[int]) -> None:
        """Deletes the others, and whatever an interrupted save left. No save may be under way."""
        for step in self._begun():
            if step not in steps and not _foreign(self.path(step)):
                (self.path(step) / COMMITTED).unlink(missing_ok=True)  # first, in case of a kill
                files.remove(self.path(step))

    def restore(self, step: int, abstract: State) -> State:
        """Straight into the shardings of `abstract`, whatever mesh it was saved from."""
        with self._naming(step, "read"), ocp.PyTreeCheckpointer() as checkpointer:
            version, written = _notes(checkpointer.metadata(self.path(step)))
            item = stored_names(abstract._asdict(), version)
            layout = ocp.checkpoint_utils.construct_restore_args(item)
            arrays = checkpointer.restore(self.path(step), ocp.args.PyTreeRestore(item, layout))
            state = State(**todays_names(arrays, version))
            if written and written != _checksums(state):
                raise ValueError(MISMATCH)
            return state

    def read_params(self, step: int) -> Params:
        """Into this host's memory, without the other hosts."""
        with self._naming(step, "read"), lone_checkpointer() as checkpointer:
            metadata = checkpointer.metadata(self.path(step))
            version, written = _notes(metadata)
            item = {"params": metadata.item_metadata.tree["params"]}
            as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), item)
            arguments = ocp.args.PyTreeRestore(item, as_numpy, partial_restore=True)
            params = checkpointer.restore(self.path(step), arguments)["params"]
            if written and written["params"] != checksum(params):
                raise ValueError(MISMATCH)
            return todays_names(params, version)

    @contextmanager
    def _naming(self, step: int, verb: str) -> Iterator[None]:
        try:
            yield
        except AiemError:
            raise
        except Exception as error:  # Orbax and TensorStore raise many kinds
            advice = {
                "read": "If it is damaged, delete it, and the one before it is used",
                "write": "Earlier ones are kept, and the same command resumes",
            }
            raise AiemError(
                f"cannot {verb} the checkpoint {self.path(step)}: {short_cause(error)}. "
                + advice[verb]
            ) from None


class Saver(Checkpoints):
    """Writes in the background while training goes on. All hosts must make the same calls."""

    def __init__(self, folder: epath.Path) -> None:
        super().__init__(folder)
        self.checkpointer: Any = ocp.AsyncCheckpointer(
            ocp.PyTreeCheckpointHandler(),
            timeout_secs=3600,
            temporary_path_class=ocp.path.atomicity.CommitFileTemporaryPath,
        )
        self.saving = 0

    def save(self, step: int, state: State) -> None:
        self.wait()
        self.saving = step
        hosts.on_first(lambda: _require_own(self.path(step)))
        with self._naming(step, "write"):
            notes = {"format_version": VERSION, "checksums": _checksums(state)}
            self.checkpointer.save(self.path(step), state._asdict(), custom_metadata=notes)

    def check(self) -> None:
        """Raises at once if the save in the background has failed."""
        with self._naming(self.saving, "write"):
            self.checkpointer.check_for_errors()

    def wait(self) -> None:
        with self._naming(self.saving, "write"):
            self.checkpointer.wait_until_finished()
