"""`aiem prepare` and `aiem train`, from the user's files to an exported model."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import jax
import numpy as np
from etils import epath

from aiem_jax.data.prepare import Dataset
from aiem_jax.errors import AiemError
from aiem_jax.metrics.java import HOW_TO_INSTALL
from aiem_jax.metrics.scorer import Scorer
from aiem_jax.platform import files, hosts
from aiem_jax.settings import Settings
from aiem_jax.systems.aiem.assets import Assets
from aiem_jax.systems.aiem.export import export
from aiem_jax.systems.aiem.jobs import CaptioningJob, PretrainingJob
from aiem_jax.systems.aiem.prepare import Prepared, prepare
from aiem_jax.systems.aiem.prepare_images import Images, PreparedImages, prepare_images
from aiem_jax.systems.aiem.warm_start import WarmStart
from aiem_jax.train import mesh, model_folder, workdir
from aiem_jax.train.checkpoints import Checkpoints
from aiem_jax.train.lock import locked
from aiem_jax.train.loop import Loop

log = logging.getLogger(__name__)


def prepare_only(settings: Settings, dataset: Dataset | Images, path: files.PathLike) -> None:
    folder = files.absolute(path)
    _require_fitting(settings, dataset)
    with locked(folder):
        _prepare(settings, dataset, folder, None)


def train(settings: Settings, dataset: Dataset | Images, path: files.PathLike) -> None:
    """Prepares what is missing, starts or resumes, and exports to the folder's `model`."""
    with trained(settings, dataset, path):
        pass


@contextmanager
def trained(
    settings: Settings, dataset: Dataset | Images, path: files.PathLike
) -> Iterator[CaptioningJob | PretrainingJob]:
    """`train`, which then gives the job while it still holds the folder and the prepared data."""
    folder = files.absolute(path)
    _require_fitting(settings, dataset)
    mesh.mesh_shape(settings, jax.device_count(), [settings.model.width], [settings.model.heads])
    model_folder.require_replaceable(folder / workdir.MODEL)
    with locked(folder), Scorer() as scorer:
        resumes = bool(Checkpoints(folder / workdir.CHECKPOINTS).steps())
        start, tokenizer = None, None
        if resumes:
            workdir.require_same_settings(folder, settings)
        if settings.start.model and not resumes:
            start = WarmStart(settings, folder)
            tokenizer = start.tokenizer
        elif settings.start.model and not settings.decoder.name:  # the earlier stage may be gone
            tokenizer = Assets.load(folder / workdir.ASSETS).vocabulary.json
        prepared = _prepare(settings, dataset, folder, tokenizer)
        if resumes:
            workdir.require_same_data(folder, prepared.fingerprint)
        job = (
            CaptioningJob(prepared, scorer, start)
            if isinstance(prepared, Prepared)
            else PretrainingJob(prepared, start)
        )
        shape = mesh.mesh_shape(settings, jax.device_count(), *job.objective.divided_sizes())
        hosts.on_first(lambda: workdir.record_run(folder, settings, prepared.fingerprint))
        hosts.on_first(lambda: prepared.assets.save(folder / workdir.ASSETS))

        loop = Loop(job, mesh.make_mesh(shape), folder)
        count = sum(np.prod(array.shape) for array in jax.tree.leaves(loop.stepper.abstract.params))
        kind = jax.devices()[0].device_kind
        log.info("Training %.1fM parameters on %s, %s", count / 1e6, kind, mesh.describe(shape))
        if job.validates and not scorer.has_meteor:
            log.warning("The best checkpoint is chosen by CIDEr. For SODA_c, %s.", HOW_TO_INSTALL)
        loop.run()
        if isinstance(job, PretrainingJob) and (count := sum(hosts.gather(job.videos.replaced))):
            log.warning("Replaced %d unusable samples since step %d", count, loop.start)
        hosts.on_first(lambda: export(folder, folder / workdir.MODEL))
        yield job


def _require_fitting(settings: Settings, dataset: Dataset | Images) -> None:
    stage = settings.pretrain.stage
    if isinstance(dataset, Images) and stage == "none":
        raise AiemError(
            "--images is for pretraining: use --config caption_pretrain or simulated_pretrain, or "
            "add --config.pretrain.stage=captions or simulated"
        )
    if isinstance(dataset, Dataset) and stage != "none":
        raise AiemError(f"pretrain.stage is {stage}, which reads --images and no videos")


def _prepare(
    settings: Settings, dataset: Dataset | Images, folder: epath.Path, tokenizer: str | None
) -> Prepared | PreparedImages:
    if isinstance(dataset, Images):
        return prepare_images(settings, dataset, folder, tokenizer)
    return prepare(settings, dataset, folder, tokenizer)
