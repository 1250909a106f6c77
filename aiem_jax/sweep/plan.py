"""From a sweep's rows and seeds to training runs. Runs that would be the same are one run.

A run's folder is named by its settings, its data, the user's code and the run that it starts from.
So rows, seeds and whole sweeps in one folder share what they have in common.
"""

import dataclasses
import functools
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from etils import epath

from aiem_jax import config, extensions
from aiem_jax.annotations.folders import annotation_files
from aiem_jax.annotations.ids import bare_id
from aiem_jax.data.prepare import Dataset, Images
from aiem_jax.data.splits import Inputs
from aiem_jax.data.transcripts import is_whisper
from aiem_jax.errors import AiemError
from aiem_jax.migrations.sweeps import EarlierRun, earlier_runs
from aiem_jax.phrases.table import PhraseTable
from aiem_jax.platform import files
from aiem_jax.settings import NOTHING, Settings
from aiem_jax.sweep import changes
from aiem_jax.sweep.file import STAGES, WHOLE, Row, Sweep, parts_of
from aiem_jax.sweep.folds import Folds, Split
from aiem_jax.sweep.inputs import InputFiles, Stamp, has_fingerprint, modified_at, stamps_below
from aiem_jax.systems import registry
from aiem_jax.train import model_folder, workdir

PAPER_PRESETS = ("ablation", "youcook2", "vitt", "activitynet")
PAPER_STAGES = {"captions": "caption_pretrain", "simulated": "simulated_pretrain"}
WITH, WITHOUT = "with retrieval", "without retrieval"
MOST_SEEDS = 100  # seeds of a sweep

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sources:
    """What a sweep is run on."""

    dataset: Dataset
    images: Images | None = None  # None leaves pretraining out
    tables: str | None = None  # a folder of phrase tables
    folds: int | str | None = None  # see `Folds`


@dataclass(eq=False)
class Run:
    label: str  # of the first row that needs it
    folder: epath.Path
    settings: Settings
    data: Dataset | Images
    after: "Run | None"
    inputs: InputFiles
    split: Split | None = None  # None in pretraining, and where the system scores itself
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
    """One row with one seed, in one fold."""

    row: Row
    run: Run
    mode: str
    label: str
    repeat: int  # counts the seeds
    fold: str


class Plan:
    def __init__(
        self,
        sweep: Sweep,
        sources: Sources,
        workdir: epath.Path,
        seeds: int = 1,
        stage_overrides: Mapping[str, Mapping[str, str]] | None = None,
    ) -> None:
        self.sweep, self.sources, self.workdir, self.seeds = sweep, sources, workdir, seeds
        self.stage_overrides = stage_overrides or {}
        self.folds = Folds(sources.dataset, sources.folds)
        self._runs, self._inputs = dict[str, Run](), dict[str, InputFiles]()
        self._annotation_digest = functools.cache(_annotation_digest)
        self._check()
        base, rows = sweep.base, []
        for row in sweep.rows:
            try:
                rows.append(self._settings(row, base))
            except AiemError as error:
                raise AiemError(f"row {row.name!r}: {error}") from None
        changes.require_some_use([settings for settings, _ in rows], sweep.overrides)
        self._rows = rows
        self.continues_earlier = self._continue_earlier()
        if not self.continues_earlier:
            self._lay_out()

    def _check(self) -> None:
        sweep, rows, name = self.sweep, self.sweep.rows, self.sweep.name
        if parts_of(sweep.base) and any(r.pretrain or r.table or not r.retrieve for r in rows):
            raise AiemError(f"{name} is for AIEM: this system has no pretraining or phrases")
        if sweep.measure and (self.folds.kind or any(row.train_share < 1 for row in rows)):
            raise AiemError(
                f"{name} has a measure, which the system takes on --val as it tunes itself, so it "
                "can have neither --folds nor a train_share"
            )
        if not 1 <= self.seeds <= MOST_SEEDS:
            raise AiemError(f"--seeds must be from 1 to {MOST_SEEDS}")
        if self.sources.images is None and len({tuple(row.pretrain) for row in rows}) > 1:
            raise AiemError(f"{name} compares ways of pretraining, so it needs --images")
        if (tables := [row.table for row in rows if row.table]) and not self.sources.tables:
            raise AiemError(f"{name} needs --tables DIR, holding {', '.join(tables)}")
        if fixed := [key for key in sweep.overrides if any(key in row.values for row in rows)]:
            log.warning("Rows that set %s keep their own value", ", ".join(fixed))

    def _settings(self, row: Row, base: Settings) -> tuple[Settings, Run | None]:
        """The row's, and the pretraining that it starts from."""
        values = dict(row.values)
        if row.table:
            values["retrieval.table"] = os.fspath(
                files.absolute(self.sources.tables or "") / row.table
            )
        settings, earlier = changes.for_row(base, values), None
        for stage in row.pretrain if self.sources.images else ():
            earlier = self._pretraining(stage, row, earlier)
        if self.folds.kind and settings.data.repeats and not row.train:
            raise AiemError("--folds joins the annotation files, so data.repeats cannot weigh them")
        if not settings.retrieval.k:  # so that its run is shared, whichever table the others use
            settings = settings.override({"retrieval.table": ""})
        return settings, earlier

    def _lay_out(self) -> None:
        """Seed by seed, so that a sweep that is cut short still has every row."""
        self._runs = {name: run for name, run in self._runs.items() if not run.modes}
        shared = {} if self.sweep.measure or self._can_hold_out() else {"data.hold_out": 0.0}
        self.points = [
            self._point(
                row, settings.override({**shared, "seed": settings.seed + n}), after, n, fold
            )
            for n in range(self.seeds)
            for row, (settings, after) in zip(self.sweep.rows, self._rows, strict=True)
            for fold in self.folds.names
        ]
        stages = [*STAGES, "none"]
        self.runs = sorted(
            self._runs.values(), key=lambda run: stages.index(run.settings.pretrain.stage)
        )

    def _can_hold_out(self) -> bool:
        """False if a phrase table would give away the sentences of held-out training videos."""
        for table in sorted({settings.retrieval.table for settings, _ in self._rows} - {""}):
            try:
                quoted = set(map(bare_id, PhraseTable.load(table).videos))
            except AiemError:  # it fails only the runs that need it
                continue
            if quoted and any(bare_id(n) in quoted for n in self._training_ids()):
                if self.folds.kind:
                    raise AiemError(
                        f"the phrase table {table} holds text of videos that --folds scores: make "
                        "it from other videos, or name none, so that each fold makes its own"
                    )
                log.warning(
                    "The phrase table %s holds text of training videos, so none is held out to "
                    "choose thresholds: every row uses its last step and its config's",
                    table,
                )
                return False
        return True

    def _training_ids(self) -> set[str]:
        splits = {
            tuple(row.train): Split(self.folds, "", self._data(row)) for row in self.sweep.rows
        }
        annotations = [file for split in splits.values() for file in split.candidates]
        return {name for file in [*annotations, *self.folds.annotations[0]] for name in file.ids}

    def _continue_earlier(self) -> bool:
        """Lays the sweep out as an earlier release did, if that release finished runs of it."""
        sweep = self.sweep
        is_new = any(row.inputs or row.train or row.train_share < 1 for row in sweep.rows)
        if is_new or self.folds.kind or not (earlier := earlier_runs(self.workdir)):
            return False
        self.sweep = dataclasses.replace(sweep, measure=sweep.measure or WHOLE)
        self._lay_out()
        folders, runs = {own.folder for own in earlier}, [run for run in self.runs if run.modes]
        for run in (run for run in runs if run.stamps and run.folder not in folders):
            run.folder = next((e.folder for e in earlier if self._is_same(run, e)), run.folder)
        if folders.isdisjoint(run.folder for run in runs):
            self.sweep = sweep
            return False
        return True

    def _is_same(self, run: Run, earlier: EarlierRun) -> bool:
        settings, table = run.settings, run.settings.retrieval.table
        if not earlier.was_asked_as(settings, files.digest(run.stamps)):
            return False
        began = modified_at(earlier.folder / workdir.RUN)
        if table and any(changed > began for _, _, changed in stamps_below([table])):
            return False
        return has_fingerprint(self.sources.dataset, settings, earlier.fingerprint)

    def _point(
        self, row: Row, settings: Settings, earlier: Run | None, repeat: int, fold: str
    ) -> Point:
        data, measure, retrieval = self._data(row), self.sweep.measure, settings.retrieval
        split = None if measure else Split(self.folds, fold, data, row.train_share, settings.seed)
        label = f"{row.name}, seed {settings.seed}" + (f", fold {fold}" if fold else "")
        run = self._run(label, settings, data, earlier, split)
        if parts_of(settings):
            mode = measure or WHOLE
        else:
            mode = WITH if row.retrieve and retrieval.k and retrieval.chance else WITHOUT
        run.modes.add(mode)
        return Point(row, run, mode, label, repeat, fold)

    def _data(self, row: Row) -> Dataset:
        dataset = self.sources.dataset
        inputs = Inputs(**{"fps": dataset.inputs.fps, **row.inputs}) if row.inputs else None
        return dataclasses.replace(
            dataset, inputs=inputs or dataset.inputs, train=row.train or dataset.train
        )

    def _pretraining(self, stage: str, row: Row, earlier: Run | None) -> Run:
        """The paper's stages have presets of their own. Any other config serves for all three."""
        preset = self.sweep.config
        settings = config.load_settings(PAPER_STAGES[stage] if preset in PAPER_PRESETS else preset)
        values: dict[str, Any] = {**self.sweep.values, "data.repeats": ()}
        # Only the keys of a row that shape this stage. The others would only repeat it.
        keys, reached = settings.described(), STAGES[: STAGES.index(stage) + 1]
        values |= {
            k: v for k, v in row.values.items() if k in keys and keys[k].pretraining in reached
        }
        own = {**self.stage_overrides.get(stage, {}), "pretrain.stage": stage}
        settings = changes.changed(settings, values | own)
        changes.require_some_use([settings], own)
        settings = settings.for_stage()
        assert self.sources.images is not None
        return self._run(f"pretraining: {stage}", settings, self.sources.images, earlier)

    def _run(
        self,
        label: str,
        settings: Settings,
        data: Dataset | Images,
        earlier: Run | None,
        split: Split | None = None,
    ) -> Run:
        values = {
            name: key.value or os.fspath(self.workdir / key.shared)
            for name, key in settings.described().items()
            if key.shared
        }
        if earlier:
            # In the paper, the reducer and the segment transformer are new after the first stage.
            parts = "decoder" if earlier.settings.pretrain.stage == "captions" else "all"
            values |= {"start.model": os.fspath(earlier.folder), "start.parts": parts}
        elif not settings.start.model:
            values["start.parts"] = "all"
        settings = settings.override(values)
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
        if code := extensions.code_digests(settings):
            identity["code"] = code
        origin = earlier.folder.name if earlier else _start_identity(settings.start.model)
        if isinstance(data, Images):
            kind = settings.pretrain.stage
            read: list[Any] = [_absolute(data.paths), settings.data.store_tokens]
        else:
            kind, read = "videos", [self._identity(data), _table_digest(settings.retrieval.table)]
        if split:
            pooled = self._identity(self.sources.dataset)[1:] if self.folds.kind else []
            read.append([self.folds.kind, pooled, split.fold, float(split.share)])
        name = f"{kind}-{files.digest(identity, origin, read)[:12]}"
        folder = self.workdir / "runs" / name
        run = Run(label, folder, settings, data, earlier, self._input_files(data), split)
        return self._runs.setdefault(name, run)

    def _identity(self, dataset: Dataset) -> list[Any]:
        """A part is left out where it is not used, so that adding it renamed no run."""
        inputs = dataset.inputs
        found: list[Any] = [
            _absolute(inputs.paths),
            list(map(self._annotation_digest, dataset.train)),
            list(map(self._annotation_digest, dataset.validation)),
            *([dataset.columns] if dataset.columns else []),
        ]
        if dataset.columns or inputs.fps:
            found.append([repr((dataset.columns, inputs.fps))])
        return [*found, inputs.speech] if is_whisper(inputs.speech) else found

    def _input_files(self, data: Dataset | Images) -> InputFiles:
        if isinstance(data, Dataset) and self.folds.kind:  # it scores --train, whatever a row reads
            named = dict.fromkeys([*data.train, *self.sources.dataset.train])
            data = dataclasses.replace(data, train=list(named))
        return self._inputs.setdefault(repr(data), InputFiles(data))


def _absolute(paths: Sequence[str]) -> list[str]:
    return [os.fspath(files.absolute(path)) for path in paths]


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
