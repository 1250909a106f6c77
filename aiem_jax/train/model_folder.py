"""An exported model: its assets, and all of its weights as one Orbax checkpoint."""

import dataclasses
import json
import os
import re
import uuid
from typing import Any, Protocol

import jax
import orbax.checkpoint as ocp
from etils import epath

from aiem_jax.data.reads import Reads
from aiem_jax.errors import AiemError
from aiem_jax.nn.layers import Params
from aiem_jax.nn.vit import VitSpec
from aiem_jax.platform import files
from aiem_jax.settings import from_dict
from aiem_jax.systems.aiem import assets as asset_files
from aiem_jax.systems.aiem.assets import Assets

WEIGHTS, VIT = "weights", "vit.json"
TWO_STAGE = "two-stage model"  # the format of the other system's exports
_OURS = {
    WEIGHTS,
    VIT,
    asset_files.MANIFEST,
    asset_files.TOKENIZER,
    asset_files.PHRASES,
    asset_files.MAPS,
}


class Described(Protocol):
    """Either system's assets."""

    def save(self, folder: epath.Path) -> None: ...


def is_two_stage(folder: epath.Path) -> bool:
    """A folder that holds no readable manifest is not; loading it says what is wrong."""
    try:
        return bool(json.loads((folder / asset_files.MANIFEST).read_bytes())["format"] == TWO_STAGE)
    except (OSError, ValueError, LookupError, TypeError):
        return False


def lone_checkpointer() -> Any:
    """One that works on this host alone, also in a run of several."""
    me = jax.process_index()
    options = ocp.options.MultiprocessingOptions(me, {me}, uuid.uuid4().hex)
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=options)
    return ocp.Checkpointer(handler, multiprocessing_options=options)


def short_cause(error: Exception) -> str:
    """Of an error from Orbax. TensorStore's run to a page, with the system's cause at the end."""
    if code := re.search(r"os_error_code='(\d+)'", str(error)):
        return os.strerror(int(code[1]))
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return str(error).strip().partition("\n")[0].partition(" [")[0][:300].rstrip(".")


def require_replaceable(folder: epath.Path) -> None:
    """Saving replaces the whole folder, so it may hold nothing but an earlier export."""
    if folder.exists() and not files.is_half_moved(folder):
        names = {path.name for path in files.children(folder)} if folder.is_dir() else {""}
        names -= {".DS_Store"}
        if names and not {WEIGHTS, asset_files.MANIFEST} <= names <= _OURS:
            raise AiemError(
                f"{folder} exists and is not just an exported model: it would be replaced"
            )


def save(
    folder: epath.Path, assets: Described, params: Params, vit: tuple[VitSpec, Params] | None
) -> None:
    require_replaceable(folder)
    with files.replacing(folder) as scratch, lone_checkpointer() as checkpointer:
        assets.save(scratch)
        weights = {"captioner": params}
        if vit is not None:
            files.write_text(scratch / VIT, json.dumps(dataclasses.asdict(vit[0]), indent=1) + "\n")
            weights["vit"] = vit[1]
        try:
            checkpointer.save(scratch / WEIGHTS, weights)
        except Exception as error:  # Orbax and TensorStore raise many kinds
            raise AiemError(f"cannot write {folder}: {short_cause(error)}") from None


def load(folder: epath.Path) -> tuple[Assets, Params, tuple[VitSpec, Params] | None]:
    if (folder / "run.json").exists():
        raise AiemError(f"{folder} is a training run. Its exported model is {folder / 'model'}")
    assets = Assets.load(folder)
    return assets, *load_weights(folder, assets.reads)


def load_weights(folder: epath.Path, reads: Reads) -> tuple[Params, tuple[VitSpec, Params] | None]:
    try:
        with lone_checkpointer() as checkpointer:
            weights = checkpointer.restore(folder / WEIGHTS)
        if reads.features:
            return weights["captioner"], None
        spec = from_dict(VitSpec, json.loads((folder / VIT).read_bytes()))
        return weights["captioner"], (spec, weights["vit"])
    except Exception as error:  # Orbax and TensorStore raise many kinds
        raise AiemError(f"{folder} is damaged: {short_cause(error)}") from None
