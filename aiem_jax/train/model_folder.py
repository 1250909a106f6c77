"""The one format of an exported model: its assets, and its weights as an Orbax checkpoint."""

import dataclasses
import json
import os
import re
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from etils import epath, epy

from aiem_jax.backbones import hub
from aiem_jax.data.input_spec import InputSpec
from aiem_jax.errors import AiemError
from aiem_jax.keys import from_dict
from aiem_jax.migrations.manifests import upgraded
from aiem_jax.migrations.weights import todays_names
from aiem_jax.nn.layers import Params
from aiem_jax.nn.vit import VitSpec
from aiem_jax.phrases.table import PhraseTable
from aiem_jax.platform import files, local_paths, outputs, own_folders
from aiem_jax.settings import Settings
from aiem_jax.train.model_card import model_card

with epy.lazy_imports():  # `aiem prepare` needs none of it
    import orbax.checkpoint as ocp

FORMAT, VERSION = "AIEM model", 3
MANIFEST, TOKENIZER, PHRASES = "model.json", "tokenizer.json", "phrases"
WEIGHTS, VIT = "weights", "vit.json"
CARD = "README.md"
# Orbax writes this last. It alone marks a whole checkpoint, in a bucket, on a disk or in a copy.
COMMITTED = "commit_success.txt"
# The path of every file that Orbax writes in a checkpoint, also while it is saving.
ORBAX_FILES = (
    r"(_[A-Z_]+|_sharding|commit_success\.txt|array_metadatas/process_\d+"
    r"|(ocdbt\.process_\d+/)?(manifest\.\w+|d/[0-9a-f]{32})|.*\.__lock|(.*/)?\.nfs\w+)"
)
# The path of every file in an export of version 1 or 2. Anything else in one is the user's.
_USUAL = (
    r"(model|tokenizer|vit)\.json|{listed}|phrases/(phrases\.json|embeddings\.npy)|weights/"
    + ORBAX_FILES
)

MISMATCH = "its arrays are not those that were written"

SettingsFrom = Callable[[Mapping[str, Any]], Settings]  # gives them their system's class


@dataclass(frozen=True, eq=False)
class StoredAssets:
    """Everything about a model but its weights. A run folder and an export both hold these."""

    settings: Settings
    reads: InputSpec
    tokenizer: str  # as JSON
    facts: Mapping[str, Any]  # whatever else the data decided, as JSON-like values
    table: PhraseTable | None = None
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)  # each is stored as NAME.npy
    source: str = "the model"  # the folder that they were loaded from

    def save(self, folder: epath.Path) -> None:
        own_folders.write(folder, self.contents())

    def contents(self, **notes: Any) -> dict[str, bytes]:
        """The files of their folder, by path, with the manifest last. `notes` go into that."""
        table = {} if self.table is None else self.table.contents()
        manifest = {
            "settings": dataclasses.asdict(self.settings),
            "reads": dataclasses.asdict(self.reads),
            "facts": self.facts,
            "phrases": self.table is not None,
            "arrays": sorted(self.arrays),
            "arrays_checksum": self._checksum(),
            **notes,
        }
        return {
            TOKENIZER: self.tokenizer.encode(),
            **{f"{PHRASES}/{name}": content for name, content in table.items()},
            **{f"{name}.npy": files.array_bytes(array) for name, array in self.arrays.items()},
            MANIFEST: files.manifest_text(FORMAT, VERSION, manifest).encode(),
        }

    @classmethod
    def load(cls, folder: epath.Path, settings_from: SettingsFrom) -> "StoredAssets":
        manifest = _manifest(folder)
        with parsing(folder):
            assets = cls(
                settings_from(local_paths.in_all(manifest["settings"], local_paths.restored)),
                from_dict(InputSpec, manifest["reads"]),
                (folder / TOKENIZER).read_bytes().decode(),
                manifest["facts"],
                PhraseTable.load(folder / PHRASES) if manifest["phrases"] else None,
                {name: files.load_array(folder / f"{name}.npy") for name in _arrays(manifest)},
                os.fspath(folder),
            )
        if manifest.get("arrays_checksum") not in (None, assets._checksum()):
            raise AiemError(f"{folder} is damaged: {MISMATCH}")
        return assets

    def _checksum(self) -> int:
        return int(
            checksum([dict(self.arrays), [] if self.table is None else self.table.embeddings])
        )


class Export(NamedTuple):
    assets: StoredAssets
    params: Params
    vit: tuple[VitSpec, Params] | None  # None for a model that reads feature files


def _manifest(folder: epath.Path) -> dict[str, Any]:
    return files.read_manifest(folder / MANIFEST, FORMAT, VERSION, upgraded)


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


def checksum(arrays: Any) -> Any:
    """The sum of a tree's bits, as one uint32. It is exact, so it is the same on any mesh.

    Orbax keeps no checksum of arrays, and reads a block that a disk has zeroed as zeros.
    """
    leaves = jax.tree.leaves(arrays)
    sums = [leaf.view(f"u{min(leaf.dtype.itemsize, 4)}").sum(dtype=np.uint32) for leaf in leaves]
    with np.errstate(over="ignore"):
        return sum(sums, np.uint32(0))


def locate(model: files.PathLike) -> epath.Path:
    """An export's folder. Only `hf://OWNER/NAME`, with an optional `@REVISION`, is downloaded."""
    if not (name := os.fspath(model)).startswith("hf://"):
        return files.absolute(model)
    if not (found := re.fullmatch(r"hf://([\w.-]+/[\w.-]+)(?:@(.+?))?/?", name)):
        raise AiemError(f"{name} must look like hf://OWNER/NAME or hf://OWNER/NAME@REVISION")
    import huggingface_hub

    repository, revision = found.groups()
    try:
        # The manifest comes first, so that nothing large is fetched of another kind of model.
        huggingface_hub.hf_hub_download(repository, MANIFEST, revision=revision)
        wanted = [MANIFEST, TOKENIZER, VIT, "*.npy", f"{PHRASES}/*", f"{WEIGHTS}/*"]
        return files.absolute(
            huggingface_hub.snapshot_download(repository, revision=revision, allow_patterns=wanted)
        )
    except Exception as error:  # the hub's errors have no common base
        raise hub.explained(error, repository, MANIFEST) from None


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
    """Saving replaces the whole folder, so it may hold nothing but an unchanged export."""
    place = outputs.resolved(folder)
    if place.name == "assets" and (place.parent / "run.json").exists():
        raise AiemError(f"{folder} is part of the run in {place.parent}: name another folder")
    listed = [r"retrieval_map\.npy"]
    with suppress(AiemError, LookupError, TypeError, OSError):
        manifest = _manifest(folder)
        listed += [rf"{name}\.npy" for name in _arrays(manifest)]
        if manifest["card_digest"] == files.file_digest(folder / CARD):  # or the user has edited it
            listed.append(re.escape(CARD))
    usual = _USUAL.replace("{listed}", "|".join(listed))
    own_folders.require_replaceable(folder, "an exported model", MANIFEST, usual)


def save(folder: epath.Path, export: Export, scores: Mapping[str, float] | None = None) -> None:
    """`scores` are those of validation, for the model card."""
    if start := export.assets.settings.start.model:
        own_folders.require_no_input(folder, [start, f"{start}/model"])  # it may name a run
    assets, weights = _shareable(export.assets), {"captioner": export.params}
    phrases = 0 if assets.table is None else len(assets.table.phrases)
    more = assets.facts.get("card", {})
    contents = {CARD: model_card(assets.settings, assets.reads, phrases, scores, more).encode()}
    if export.vit is not None:
        spec, weights["vit"] = export.vit
        contents[VIT] = (json.dumps(dataclasses.asdict(spec), indent=1) + "\n").encode()
    card = files.bytes_digest(contents[CARD])
    contents |= assets.contents(weights_checksum=int(checksum(weights)), card_digest=card)
    with (
        own_folders.replacing(folder, lambda: require_replaceable(folder)) as scratch,
        lone_checkpointer() as checkpointer,
    ):
        own_folders.write(scratch, contents)
        try:
            checkpointer.save(scratch / WEIGHTS, weights)
        except Exception as error:  # Orbax and TensorStore raise many kinds
            raise AiemError(f"cannot write {folder}: {short_cause(error)}") from None
        files.write_text(scratch / WEIGHTS / COMMITTED, "Committed.\n")  # Orbax's names the path


def named_folders(settings: Settings) -> dict[str, str]:
    """By key, the values that may be the path of a model or a table."""
    endings, values = (".model", ".name", ".table", ".embedder"), settings.flat().items()
    return {key: value for key, value in values if key.endswith(endings) and isinstance(value, str)}


def _shareable(assets: StoredAssets) -> StoredAssets:
    """Without the videos' ids, and the settings and paths of the machine that trained."""
    settings = assets.settings.for_export()
    paths = {name: value for name, value in named_folders(settings).items() if os.path.isabs(value)}
    hidden = {path: local_paths.hidden(path) for path in sorted(paths.values(), reverse=True)}

    def without_paths(text: str) -> str:
        for path, name in hidden.items():
            text = text.replace(path, name)
        return text

    changed = settings.override({name: hidden[path] for name, path in paths.items()})
    return dataclasses.replace(
        assets,
        settings=dataclasses.replace(changed, explicit=settings.explicit),
        facts=local_paths.in_all(dict(assets.facts), without_paths),
        table=None if assets.table is None else assets.table.shareable().without_ids(),
    )


def weights_checksum(folder: epath.Path) -> int | None:
    """None if the folder holds no export, or one of version 1."""
    return _manifest(folder).get("weights_checksum") if (folder / MANIFEST).exists() else None


def load(folder: epath.Path, settings_from: SettingsFrom) -> Export:
    if (folder / "run.json").exists():
        raise AiemError(f"{folder} is a training run. Its exported model is {folder / 'model'}")
    assets = StoredAssets.load(folder, lambda values: settings_from(values).for_export())
    manifest = _manifest(folder)
    written = manifest.get("weights_checksum")
    try:
        with lone_checkpointer() as checkpointer:
            weights = checkpointer.restore(folder / WEIGHTS)
        if written not in (None, int(checksum(weights))):
            raise ValueError(MISMATCH)
        weights = todays_names(weights, manifest["format_version"])
        if assets.reads.features:
            return Export(assets, weights["captioner"], None)
        spec = from_dict(VitSpec, json.loads((folder / VIT).read_bytes()))
        return Export(assets, weights["captioner"], (spec, weights["vit"]))
    except Exception as error:  # Orbax and TensorStore raise many kinds
        raise AiemError(f"{folder} is damaged: {short_cause(error)}") from None
