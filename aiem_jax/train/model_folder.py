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
from aiem_jax.platform import files, outputs
from aiem_jax.settings import from_dict
from aiem_jax.systems.aiem import assets as asset_files
from aiem_jax.systems.aiem.assets import Assets

WEIGHTS, VIT = "weights", "vit.json"
TWO_STAGE = "two-stage model"  # the format of the other system's exports
# The path of every file that an export of any version holds. Anything else in one is the user's.
_OURS = (
    r"(model|tokenizer|vit)\.json|retrieval_map\.npy|phrases/(phrases\.json|embeddings\.npy)"
    r"|weights/(_[A-Z_]+|_sharding|commit_success\.txt|array_metadatas/process_\d+"
    r"|(ocdbt\.process_\d+/)?(manifest\.ocdbt|d/[0-9a-f]{32}))"
)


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
    outputs.check_folder(folder, "an exported model", asset_files.MANIFEST, _OURS)


def save(
    folder: epath.Path, assets: Described, params: Params, vit: tuple[VitSpec, Params] | None
) -> None:
    require_replaceable(folder)
    with files.replacing(outputs.resolved(folder)) as scratch, lone_checkpointer() as checkpointer:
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
