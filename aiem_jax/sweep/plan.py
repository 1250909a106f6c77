"""From a sweep's rows and seeds to training runs. Runs that would be the same are one run.

A run's folder is named by its settings, its data and the run that it starts from. So rows, seeds
and whole sweeps in one folder share what they have in common.
"""

import functools
import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from etils import epath

from aiem_jax import config
from aiem_jax.annotations.folders import annotation_files
from aiem_jax.data.prepare import Dataset, Images
from aiem_jax.errors import AiemError
from aiem_jax.platform import files
from aiem_jax.settings import NOTHING, Settings
from aiem_jax.sweep.file import STAGES, Row, Sweep, parts_of
from aiem_jax.sweep.inputs import InputFiles, Stamp, stamps_below
from aiem_jax.systems import registry
from aiem_jax.train import model_folder, workdir

PAPER_PRESETS = ("ablation", "youcook2", "vitt", "activitynet")
PAPER_STAGES = {"captions": "caption_pretrain", "simulated": "simulated_pretrain"}
WITH, WITHOUT = "with retrieval", "without retrieval"
MOST_SEEDS = 100

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sources:
    """What a sweep is run on."""

    dataset: Dataset
    images: Images | None = None  # None leaves pretraining out
    tables: str | None = None  # a folder of phrase tables


@dataclass(eq=False)
class Run:
    label: str  # of the first row that needs it
    folder: epath.Path
    settings: Settings
    data: Dataset | Images
    after: "Run | None"
    inputs: InputFiles
    modes: set[str] = field(default_factory=set)  # how it is scored; a pretraining run is not

    @functools.cached_property
    def stamps(self) -> list[Stamp]:
        """Of the files that its name does not stand for: data, and pretrained models in folders."""
        settings = self.settings
        names = {settings.vision.name, settings.retrieval.embedder, settings.decoder.name}
        models = stamps_below(sorted(filter(os.path.isdir, names))) if self.inputs.stamps else []
        return [*self.inputs.stamps, *models, *(self.after.stamps if self.after else [])]


@dataclass(frozen=True)
class Point:
    """One row with one seed."""

    row: Row
    run: Run
    mode: str


class Plan:
    def __init__(
        self,
        sweep: Sweep,
        sources: Sources,
        workdir: epath.Path,
        seeds: int = 1,
        stage_overrides: Mapping[str, Mapping[str, str]] | None = None,
    ) -> None:
        self.sweep, self.sources, self.workdir = sweep, sources, workdir
        self.stage_overrides = stage_overrides or {}
        self._check(seeds)
        dataset, self._runs = sources.dataset, dict[str, Run]()
        self._videos = [
            [os.fspath(files.absolute(path)) for path in _folders(dataset)],
            [_annotation_digest(path) for path in dataset.train],
            [_annotation_digest(path) for path in dataset.validation],
            *([dataset.columns] if dataset.columns else []),
        ]
        if dataset.columns or dataset.inputs.fps:  # only then, so that others keep their names
            self._videos.append([repr((dataset.columns, dataset.inputs.fps))])
        self._inputs = {id(data): InputFiles(data) for data in (dataset, sources.images) if data}
        base = sweep.base
        # Seed by seed, so that a sweep that is cut short still has every row.
        self.points = [self._point(row, base, n) for n in range(seeds) for row in sweep.rows]
        stages = [*STAGES, "none"]
        self.runs = sorted(
            self._runs.values(), key=lambda run: stages.index(run.settings.pretrain.stage)
        )

    def _check(self, seeds: int) -> None:
        rows, name = self.sweep.rows, self.sweep.name
        if self.sweep.measure and any(row.pretrain or row.table for row in rows):
            raise AiemError(f"{name} is for AIEM: this system has no pretraining or phrases")
        if not 1 <= seeds <= MOST_SEEDS:
            raise AiemError(f"--seeds must be from 1 to {MOST_SEEDS}")
        if self.sources.images is None and len({tuple(row.pretrain) for row in rows}) > 1:
            raise AiemError(f"{name} compares ways of pretraining, so it needs --images")
        if (tables := [row.table for row in rows if row.table]) and not self.sources.tables:
            raise AiemError(f"{name} needs --tables DIR, holding {', '.join(tables)}")
        if fixed := [key for key in self.sweep.overrides if any(key in row.values for row in rows)]:
            log.warning("Rows that set %s keep their own value", ", ".join(fixed))

    def _point(self, row: Row, base: Settings, repeat: int) -> Point:
        values = dict(row.values)
        if row.table:
            values["retrieval.table"] = os.fspath(
                files.absolute(self.sources.tables or "") / row.table
            )
        try:
            settings, earlier = config.with_values(base, values), None
            for stage in row.pretrain if self.sources.images else ():
                earlier = self._pretraining(stage, row, earlier)
            settings = settings.override({"seed": settings.seed + repeat})
        except AiemError as error:
            raise AiemError(f"row {row.name!r}: {error}") from None
        if bool(self.sweep.measure) != bool(parts_of(settings)):
            raise AiemError(f"{self.sweep.name} does not apply to system={settings.system}")
        retrieval = settings.retrieval
        if not retrieval.k:  # so that its run is shared, whichever table the others use
            settings = settings.override({"retrieval.table": ""})
        label = f"{row.name}, seed {settings.seed}"
        run = self._run(label, settings, self.sources.dataset, earlier)
        mode = WITH if row.retrieve and retrieval.k and retrieval.chance else WITHOUT
        mode = self.sweep.measure or mode
        run.modes.add(mode)
        return Point(row, run, mode)

    def _pretraining(self, stage: str, row: Row, earlier: Run | None) -> Run:
        """The paper's stages have presets of their own. Any other config serves for all three."""
        preset = self.sweep.config
        settings = config.load_settings(PAPER_STAGES[stage] if preset in PAPER_PRESETS else preset)
        values: dict[str, Any] = {**self.sweep.overrides, "data.repeats": ()}
        # Only the keys of a row that shape this stage. The others would only repeat it.
        keys, reached = settings.described(), STAGES[: STAGES.index(stage) + 1]
        values |= {
            k: v for k, v in row.values.items() if k in keys and keys[k].pretraining in reached
        }
        values |= {**self.stage_overrides.get(stage, {}), "pretrain.stage": stage}
        assert self.sources.images is not None
        settings = config.with_values(settings, values).for_stage()
        return self._run(f"pretraining: {stage}", settings, self.sources.images, earlier)

    def _run(
        self, label: str, settings: Settings, data: Dataset | Images, earlier: Run | None
    ) -> Run:
        changes = {
            name: key.value or os.fspath(self.workdir / key.shared)
            for name, key in settings.described().items()
            if key.shared
        }
        if earlier:
            # In the paper, the reducer and the segment transformer are new after the first stage.
            parts = "decoder" if earlier.settings.pretrain.stage == "captions" else "all"
            changes |= {"start.model": os.fspath(earlier.folder), "start.parts": parts}
        elif not settings.start.model:
            changes["start.parts"] = "all"
        settings = settings.override(changes)
        # Defaults are left out, so that a key added in a later release renames nothing.
        identity = {
            name: key.value
            for name, key in settings.described().items()
            if key.value != key.default and key.invalidates > NOTHING and name != "start.model"
        }
        if settings.system != registry.DEFAULT:  # which is the default of its own class
            identity["system"] = settings.system
        keys = settings.described()
        if unfitted := [name for name in settings.explicit if name in keys and keys[name].fitted]:
            identity["not fitted"] = unfitted
        origin = earlier.folder.name if earlier else _start_identity(settings.start.model)
        if isinstance(data, Images):
            kind = settings.pretrain.stage
            paths = [os.fspath(files.absolute(path)) for path in data.paths]
            read: list[Any] = [paths, settings.data.store_tokens]
        else:
            kind, read = "videos", [self._videos, _table_digest(settings.retrieval.table)]
        name = f"{kind}-{files.digest(identity, origin, read)[:12]}"
        run = Run(
            label, self.workdir / "runs" / name, settings, data, earlier, self._inputs[id(data)]
        )
        return self._runs.setdefault(name, run)


def _folders(dataset: Dataset) -> list[str]:
    inputs = dataset.inputs
    return [inputs.videos] if inputs.videos else list(inputs.features)


def _annotation_digest(path: str) -> str:
    """Of a file, or of the files that are read in a folder."""
    if not (place := files.absolute(path)).exists():
        raise AiemError(f"{path} is missing")
    if not place.is_dir():
        return files.file_digest(place)
    read = annotation_files(place)
    return files.digest([(os.fspath(file), files.file_digest(file)) for file in read])


def _start_identity(model: str) -> Any:
    """Its name, and the checksum of its weights where its manifest has one."""
    if model and not model.startswith("hf://"):
        for folder in (files.absolute(model), files.absolute(model) / workdir.MODEL):
            if checksum := model_folder.weights_checksum(folder):
                return model, checksum
    return model


def _table_digest(table: str) -> list[str]:
    """A table that is missing fails only the runs that need it."""
    folder = files.absolute(table)
    found = files.children(folder) if table and folder.is_dir() else []
    return [files.file_digest(path) for path in found if path.suffix == ".json"]
