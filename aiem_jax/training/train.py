"""`aiem prepare` and `aiem train`, from the user's files to an exported model."""

import logging

import jax
import numpy as np

from aiem_jax import files, hosts
from aiem_jax.data.prepare import Dataset, prepare
from aiem_jax.inference import model_folder
from aiem_jax.metrics.java import HOW_TO_INSTALL
from aiem_jax.metrics.scorer import Scorer
from aiem_jax.settings import Settings
from aiem_jax.training import mesh, workdir
from aiem_jax.training.captioning_job import CaptioningJob
from aiem_jax.training.checkpoints import Checkpoints
from aiem_jax.training.export import export
from aiem_jax.training.lock import locked
from aiem_jax.training.loop import Loop

log = logging.getLogger(__name__)


def prepare_only(settings: Settings, dataset: Dataset, path: files.PathLike) -> None:
    folder = files.absolute(path)
    with locked(folder):
        prepare(settings, dataset, folder)


def train(settings: Settings, dataset: Dataset, path: files.PathLike) -> None:
    """Prepares what is missing, starts or resumes, and exports to the folder's `model`."""
    folder = files.absolute(path)
    mesh.mesh_shape(settings, jax.device_count(), [settings.model.width], [settings.model.heads])
    model_folder.require_replaceable(folder / workdir.MODEL)
    with locked(folder), Scorer() as scorer:
        resumes = bool(Checkpoints(folder / workdir.CHECKPOINTS).steps())
        if resumes:
            workdir.require_same_settings(folder, settings)
        prepared = prepare(settings, dataset, folder)
        if resumes:
            workdir.require_same_data(folder, prepared.fingerprint)
        job = CaptioningJob(prepared, scorer)
        shape = mesh.mesh_shape(settings, jax.device_count(), *job.objective.divided_sizes())
        hosts.on_first(lambda: prepared.assets.save(folder / workdir.ASSETS))
        hosts.on_first(lambda: workdir.record_run(folder, settings, prepared.fingerprint))

        loop = Loop(job, mesh.make_mesh(shape), folder)
        count = sum(np.prod(array.shape) for array in jax.tree.leaves(loop.stepper.abstract.params))
        kind = jax.devices()[0].device_kind
        log.info("Training %.1fM parameters on %s, %s", count / 1e6, kind, mesh.describe(shape))
        if job.validates and not scorer.has_meteor:
            log.warning("The best checkpoint is chosen by CIDEr. For SODA_c, %s.", HOW_TO_INSTALL)
        loop.run()
        hosts.on_first(lambda: export(folder, folder / workdir.MODEL))
