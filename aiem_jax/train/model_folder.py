"""The one format of an exported model: its assets, and its weights as an Orbax checkpoint."""

import dataclasses
import json
import os
import re
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from aiem_jax.data.reads import Reads
from aiem_jax.errors import AiemError
from aiem_jax.keys import from_dict
from aiem_jax.nn.layers import Params
from aiem_jax.nn.vit import VitSpec
from aiem_jax.phrases.table import PhraseTable
from aiem_jax.platform import files, outputs
from aiem_jax.settings import Settings

FORMAT, VERSION = "AIEM model", 2
MANIFEST, TOKENIZER, PHRASES = "model.json", "tokenizer.json", "phrases"
WEIGHTS, VIT = "weights", "vit.json"
# The path of every file that an export of any version holds. Anything else in one is the user's.
_OURS = (
    r"(model|tokenizer|vit)\.json|{arrays}|phrases/(phrases\.json|embeddings\.npy)"
    r"|weights/(_[A-Z_]+|_sharding|commit_success\.txt|array_metadatas/process_\d+"
    r"|(ocdbt\.process_\d+/)?(manifest\.ocdbt|d/[0-9a-f]{32}))"
)


SettingsFrom = Callable[[Mapping[str, Any]], Settings]  # gives them their system's class


@dataclass(frozen=True, eq=False)
class StoredAssets:
    """Everything about a model but its weights. A run folder and an export both hold these."""

    settings: Settings
    reads: Reads
    tokenizer: str  # as JSON
    facts: Mapping[str, Any]  # whatever else the data decided, as JSON-like values
    table: PhraseTable | None = None
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)  # each is stored as NAME.npy
    source: str = "the model"  # the folder that they were loaded from

    def save(self, folder: epath.Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        files.write_text(folder / TOKENIZER, self.tokenizer)
        if self.table is not None:
            self.table.save(folder / PHRASES)
        for name, array in self.arrays.items():
            files.save_array(folder / f"{name}.npy", array)
        content = {
            "settings": dataclasses.asdict(self.settings),
            "reads": dataclasses.asdict(self.reads),
            "facts": self.facts,
            "phrases": self.table is not None,
            "arrays": sorted(self.arrays),
        }
        files.write_manifest(folder / MANIFEST, FORMAT, VERSION, content)

    @classmethod
    def load(cls, folder: epath.Path, settings_from: SettingsFrom) -> "StoredAssets":
        manifest = files.read_manifest(folder / MANIFEST, FORMAT, VERSION)
        with parsing(folder):
            return cls(
                settings_from(manifest["settings"]),
                from_dict(Reads, manifest["reads"]),
                (folder / TOKENIZER).read_bytes().decode(),
                manifest["facts"],
                PhraseTable.load(folder / PHRASES) if manifest["phrases"] else None,
                {name: files.load_array(folder / f"{name}.npy") for name in _arrays(manifest)},
                os.fspath(folder),
            )


class Export(NamedTuple):
    assets: StoredAssets
    params: Params
    vit: tuple[VitSpec, Params] | None  # None for a model that reads feature files


def _arrays(manifest: Mapping[str, Any]) -> list[str]:
    """Only plain names, so that no manifest can name a file outside its folder."""
    return [name for name in manifest["arrays"] if re.fullmatch(r"\w+", name)]


@contextmanager
def parsing(folder: files.PathLike) -> Iterator[None]:
    """Around making objects of what a folder holds, where anything may be raised."""
    try:
        yield
    except AiemError as error:
        raise AiemError(f"cannot load {folder}: {error}") from None
    except Exception as error:  # `tokenizers` raises plain Exception
        raise AiemError(f"{folder} is damaged: {type(error).__name__}: {error}") from None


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
    try:
        arrays = _arrays(files.read_manifest(folder / MANIFEST, FORMAT, VERSION))
    except (AiemError, LookupError, TypeError):  # a damaged export may be replaced too
        arrays = ["retrieval_map"]
    ours = _OURS.replace("{arrays}", rf"({'|'.join(arrays)})\.npy")
    outputs.check_folder(folder, "an exported model", MANIFEST, ours)


def save(folder: epath.Path, export: Export) -> None:
    require_replaceable(folder)
    assets, params, vit = export
    with files.replacing(outputs.resolved(folder)) as scratch, lone_checkpointer() as checkpointer:
        dataclasses.replace(assets, settings=assets.settings.for_export()).save(scratch)
        weights = {"captioner": params}
        if vit is not None:
            files.write_text(scratch / VIT, json.dumps(dataclasses.asdict(vit[0]), indent=1) + "\n")
            weights["vit"] = vit[1]
        try:
            checkpointer.save(scratch / WEIGHTS, weights)
        except Exception as error:  # Orbax and TensorStore raise many kinds
            raise AiemError(f"cannot write {folder}: {short_cause(error)}") from None


def load(folder: epath.Path, settings_from: SettingsFrom) -> Export:
    if (folder / "run.json").exists():
        raise AiemError(f"{folder} is a training run. Its exported model is {folder / 'model'}")
    assets = StoredAssets.load(folder, lambda values: settings_from(values).for_export())
    try:
        with lone_checkpointer() as checkpointer:
            weights = checkpointer.restore(folder / WEIGHTS)
        if assets.reads.features:
            return Export(assets, weights["captioner"], None)
        spec = from_dict(VitSpec, json.loads((folder / VIT).read_bytes()))
        return Export(assets, weights["captioner"], (spec, weights["vit"]))
    except Exception as error:  # Orbax and TensorStore raise many kinds
        raise AiemError(f"{folder} is damaged: {short_cause(error)}") from None
