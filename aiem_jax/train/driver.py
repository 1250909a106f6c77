"""The one run driver: from the user's files to an exported model, for any system."""

import dataclasses
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import jax
import numpy as np
from etils import epath
from jax.experimental import multihost_utils
from jax.sharding import Mesh

from aiem_jax.backbones import pretrained
from aiem_jax.backbones.pretrained import load_vit
from aiem_jax.data.order import Positions
from aiem_jax.data.prepare import Dataset, Gathered, Images, gather
from aiem_jax.data.splits import Item
from aiem_jax.errors import AiemError
from aiem_jax.metrics.scorer import Scorer
from aiem_jax.nn.layers import Params
from aiem_jax.nn.vit import VitSpec
from aiem_jax.platform import files, hosts
from aiem_jax.settings import Settings
from aiem_jax.train import logs, model_folder, verdict, workdir
from aiem_jax.train.blank_store import blank
from aiem_jax.train.lock import locked
from aiem_jax.train.loop import Job
from aiem_jax.train.mesh import local_slots, place_batch
from aiem_jax.train.model_folder import Export, StoredAssets
from aiem_jax.train.prefetch import Prefetch
from aiem_jax.train.system import Prepared, System, Values

log = logging.getLogger(__name__)


class Registry(Protocol):
    """Knows the systems by name. A stored run says which one it has."""

    def system_class(self, name: str, /) -> type[System]: ...

    def settings_from(self, values: Mapping[str, Any], /) -> Settings: ...


@dataclass(frozen=True)
class Run:
    """A run that is ready to train."""

    system: System
    prepared: Prepared
    data: Gathered | None  # None in pretraining

    @property
    def job(self) -> Job:
        """What the built-in loop would train: the objective, its batches and its validation."""
        if self.system.job is None:
            raise AiemError(f"system={self.system.settings.system} is not trained by one loop")
        return self.system.job

    def batches(self, mesh: Mesh, start: int = 0) -> Iterator[Any]:
        """The batch of each step from `start` on, read ahead and sharded over the mesh.

        A step's batch depends only on the seed and its number, so a loop resumes with `start`.
        """
        train = self.job.settings.train
        steps, size = range(start, train.steps), train.batch_size
        rows = self.job.batches(Positions(steps, size, local_slots(mesh, size)))
        with Prefetch(place_batch(own, mesh, size) for own in rows) as ahead:
            yield from (ahead.get() for _ in steps)

    def export(self, params: Params, out: files.PathLike) -> None:
        """Writes parameters from a loop of your own as a model folder. All hosts must call it."""
        assets = self.prepared.assets
        whole = self.system.exported_params(assets, jax.tree.map(_on_host, params))

        def save() -> None:
            vit = _frozen_vit(assets, self.system.folder)
            model_folder.save(files.absolute(out), Export(assets, whole, vit))

        hosts.on_first(save)


class Driver:
    def __init__(self, registry: Registry) -> None:
        self.registry = registry

    def prepare(self, settings: Settings, dataset: Dataset | Images, path: files.PathLike) -> None:
        """Stores all that training reads, and takes no step."""
        with self.started(settings, dataset, path, trains=False):
            pass

    def train(
        self, settings: Settings, dataset: Dataset | Images, path: files.PathLike
    ) -> logs.Validation | None:
        """Prepares what is missing, starts or resumes, and exports to the folder's `model`.

        Gives the exported checkpoint's validation, if there was any.
        """
        with self.started(settings, dataset, path) as run:
            return self.finish(run)

    @contextmanager
    def started(
        self,
        settings: Settings,
        dataset: Dataset | Images,
        path: files.PathLike,
        trains: bool = True,
        part: str = "",
        scorer: Scorer | None = None,
    ) -> Iterator[Run]:
        """Prepares a run, and holds its folder while the block lasts. Runs can share a `scorer`."""
        folder = files.absolute(path)
        hosts.on_first(lambda: workdir.require_own(folder, settings, dataset, trains))
        resumed = self._resumed_settings(folder, settings)
        resumes, settings = resumed is not None, resumed or settings
        cls = self.registry.system_class(settings.system)
        with ExitStack() as stack:
            scorer = scorer or stack.enter_context(Scorer())
            system = cls(settings, dataset, folder, scorer, resumes, part)
            system.check(trains)  # before the lock, so that a refusal leaves nothing behind
            annotations = workdir.annotation_digests(dataset) if trains else {}
            if trains and resumes:
                workdir.require_same_annotations(folder, dataset, annotations)
                workdir.warn_of_changed_code(folder, settings)
            stack.enter_context(locked(folder))
            if trains and not resumes:
                hosts.on_first(lambda: workdir.require_free(folder))
                if hosts.from_first(lambda: cls.has_checkpoints(folder, settings)):
                    raise AiemError(f"another run has just written to {folder}: try again")
            run = _prepare(system, trains)
            if trains:
                fingerprint = run.prepared.fingerprint
                if resumes:
                    workdir.require_same_data(folder, fingerprint)
                hosts.on_first(
                    lambda: workdir.record_run(folder, system.settings, fingerprint, annotations)
                )
                hosts.on_first(lambda: run.prepared.assets.save(folder / workdir.ASSETS))
            yield run

    def finish(self, run: Run) -> logs.Validation | None:
        """Trains, and exports the best checkpoint."""
        folder = run.system.folder
        run.system.train()
        exported = hosts.from_first(lambda: self.export(folder, folder / workdir.MODEL))
        if exported is None:
            return None
        validation = logs.Validation(*exported)
        hosts.on_first(lambda: _conclude(run, validation))
        return validation

    def export(
        self, path: files.PathLike, out: files.PathLike, step: str = "best"
    ) -> logs.Validation | None:
        """Writes a run's checkpoint, saved on any mesh, as a model folder. Gives its validation."""
        folder = files.absolute(path)
        workdir.recorded(folder)
        model_folder.require_replaceable(files.absolute(out))
        assets = StoredAssets.load(folder / workdir.ASSETS, self.registry.settings_from)
        system = self.registry.system_class(assets.settings.system)
        name, params, validation = system.checkpoint(folder, assets, step)
        if validation:
            settings = assets.settings.fit(validation.calibrated)
            assets = dataclasses.replace(assets, settings=settings)
        export = Export(assets, system.exported_params(assets, params), _frozen_vit(assets, folder))
        model_folder.save(files.absolute(out), export, validation.scores if validation else None)
        log.info("Exported %s to %s", name, out)
        return validation

    def _resumed_settings(self, folder: epath.Path, now: Settings) -> Settings | None:
        """None if there is nothing to resume."""
        if not (folder / workdir.RUN).exists():
            return None
        recorded = workdir.recorded(folder)
        with model_folder.parsing(folder / workdir.RUN):
            saved = self.registry.settings_from(recorded["settings"])
        system = self.registry.system_class(saved.system)
        if not system.has_checkpoints(folder, workdir.on_this_machine(saved, now)):
            return None
        return workdir.resumed_settings(folder, saved, now)


def _on_host(array: Any) -> np.ndarray:
    apart = isinstance(array, jax.Array) and not array.is_fully_addressable
    return multihost_utils.process_allgather(array, tiled=True) if apart else np.asarray(array)


def _prepare(system: System, trains: bool) -> Run:
    dataset = system.dataset
    if isinstance(dataset, Images):
        return Run(system, system.prepare_images(dataset, trains), None)

    def before_encoding(items: Sequence[Item]) -> Settings:
        verdict.warn_if_few(items)
        if not system.resumes:
            _fit(system, system.fit_before_encoding(items))
        return for_store(system.settings)

    def rehearse(data: Gathered) -> None:
        if trains and not data.reads.features:  # features need no encoding
            log.info("Compiling the step")
            system.rehearse(blank(data))

    def for_store(settings: Settings) -> Settings:
        return settings if system.reads_pixels else settings.override({"data.store_tokens": True})

    data = gather(for_store(system.settings), dataset, system.folder, before_encoding, rehearse)
    if not system.resumes:
        _fit(system, system.fit_after_encoding(data))
    return Run(system, system.prepare(data), data)


def _fit(system: System, values: Values) -> None:
    system.settings = system.settings.fit(values)
    if fitted := [f"{key}={values[key]}" for key in values if key not in system.settings.explicit]:
        log.info("Fitted to the data: %s", ", ".join(fitted))


def _conclude(run: Run, validation: logs.Validation) -> None:
    """The last word of a run that was validated, on the first host."""
    assert run.data is not None
    system = run.system
    verdict.report(validation, run.data, run.prepared.references, system.scorer, system.folder)


def _frozen_vit(assets: StoredAssets, run: epath.Path) -> tuple[VitSpec, Params] | None:
    """The one that a run was trained on, unless it read feature files."""
    if assets.reads.features:
        return None
    name = assets.settings.vision.name
    if pretrained.identity(name) != assets.reads.vit_identity:
        raise AiemError(f"the weights of {name} are no longer those that {run} was trained on")
    return load_vit(name, assets.settings.image_size)
