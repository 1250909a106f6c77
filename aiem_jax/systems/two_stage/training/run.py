"""`aiem prepare`, `train`, `export` and a sweep's runs, for the two-stage system."""

import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import jax
from etils import epath

from aiem_jax.data.prepare import Dataset
from aiem_jax.errors import AiemError
from aiem_jax.metrics.java import HOW_TO_INSTALL
from aiem_jax.metrics.scorer import Scorer
from aiem_jax.platform import files, hosts
from aiem_jax.settings import Settings
from aiem_jax.systems.aiem.export import frozen_vit
from aiem_jax.systems.aiem.prepare_images import Images
from aiem_jax.systems.two_stage.assets import Assets, captioner_name
from aiem_jax.systems.two_stage.system import System
from aiem_jax.systems.two_stage.training import measures, stages
from aiem_jax.systems.two_stage.training.corpus import Corpus, prepare
from aiem_jax.systems.two_stage.training.trainer import Trainer
from aiem_jax.text.tokens import SIZE_MULTIPLE
from aiem_jax.train import logs, mesh, model_folder, workdir
from aiem_jax.train.lock import locked

log = logging.getLogger(__name__)


def prepare_only(settings: Settings, dataset: Dataset | Images, path: files.PathLike) -> None:
    videos, folder = _videos(dataset), files.absolute(path)
    with locked(folder):
        prepare(settings, videos, folder)


def train(settings: Settings, dataset: Dataset | Images, path: files.PathLike) -> None:
    """Prepares what is missing, trains the stages that are not finished, and exports."""
    measure(settings, dataset, path, "system")


def measure(
    settings: Settings, dataset: Dataset | Images, path: files.PathLike, what: str
) -> measures.Measures:
    """Trains just the stages that "captions", "proposals" or "system" need, and scores that."""
    folder, own = files.absolute(path), settings.two_stage
    captioners = list(map(captioner_name, own.ensemble))
    proposers = ["ranking"] if own.proposals.method == "ranking" else ["ranking", "pointer"]
    networks = {
        "captions": captioners[:1],
        "proposals": proposers,
        "system": ["concepts", "context", "ranking", "pointer", *captioners],
    }[what]
    with Scorer() as scorer:
        rewarded = own.reinforce.step_share or own.reinforce.augmented_share
        if what != "proposals" and rewarded and own.reinforce.meteor and not scorer.has_meteor:
            raise AiemError(
                f"the METEOR reward needs Java: {HOW_TO_INSTALL}, or train on CIDEr alone with "
                "--config.two_stage.reinforce.meteor=0"
            )
        with trained(settings, _videos(dataset), folder, networks, scorer) as (system, corpus):
            if what == "proposals":
                return measures.proposals(system, corpus)
            if what == "captions":
                return measures.true_proposals(system, corpus, scorer, own.ensemble[0]) or {}
            hosts.on_first(lambda: export(folder, folder / workdir.MODEL))
            return _validate(system, corpus, scorer, folder) if corpus.references else {}


@contextmanager
def trained(
    settings: Settings,
    dataset: Dataset,
    folder: epath.Path,
    networks: Iterable[str],
    scorer: Scorer,
) -> Iterator[tuple[System, Corpus]]:
    """Trains what these networks need, and gives them while it still holds the folder."""
    own, sizes = settings.two_stage, settings.two_stage.captioner
    widths = [own.concepts.width, own.context.width, own.ranking.width, own.pointer.width]
    widths += [sizes.width, sizes.inter_width, sizes.embedding]
    split = [SIZE_MULTIPLE, *(4 * width for width in widths)]
    shape = mesh.mesh_shape(settings, jax.device_count(), widths, split)
    model_folder.require_replaceable(folder / workdir.MODEL)
    with locked(folder):
        resumes = (folder / workdir.RUN).exists() and bool(logs.read_rows(folder / logs.METRICS))
        if resumes:
            workdir.require_same_settings(folder, settings)
        corpus = prepare(settings, dataset, folder)
        fingerprint = corpus.data.fingerprint
        if resumes:
            workdir.require_same_data(folder, fingerprint)
        hosts.on_first(lambda: workdir.record_run(folder, settings, fingerprint))
        hosts.on_first(lambda: corpus.assets.save(folder / workdir.ASSETS))
        needed = stages.leading_to(stages.plan(corpus.assets, fingerprint, folder), networks)
        log.info("Training on %s, %s", jax.devices()[0].device_kind, mesh.describe(shape))
        weights = Trainer(needed, corpus, scorer, mesh.make_mesh(shape), folder).run()
        yield System(corpus.assets, weights), corpus


def _validate(
    system: System, corpus: Corpus, scorer: Scorer, folder: epath.Path
) -> measures.Measures:
    scores = measures.whole_system(system, corpus, scorer)

    def note() -> None:
        row = {"step": logs.read_rows(folder / logs.METRICS)[-1]["step"], **scores}
        files.write_text(folder / logs.VALIDATION, json.dumps(row) + "\n")

    hosts.on_first(note)
    log.info("Validation: %s", ", ".join(f"{name} {value:.1f}" for name, value in scores.items()))
    return scores


def export(run: files.PathLike, out: files.PathLike, step: str = "best") -> None:
    """`step` is "best" or "latest", of each network's last stage."""
    folder = files.absolute(run)
    if step not in ("best", "latest"):
        raise AiemError(f"{folder} counts steps in each of its stages: choose best or latest")
    model_folder.require_replaceable(files.absolute(out))
    assets = Assets.load(folder / workdir.ASSETS)
    planned = stages.plan(assets, workdir.recorded(folder)["data"], folder)
    if missing := [stage.label for stage in planned if not stage.is_finished()]:
        raise AiemError(f"{folder} cannot be exported before its stage {missing[0]} is finished")
    last = {stage.network: stage for stage in planned}
    weights = {network: stage.params(step) for network, stage in last.items()}
    vit = frozen_vit(assets.settings, assets.reads, folder)
    model_folder.save(files.absolute(out), assets, weights, vit)
    log.info("Exported %d networks to %s", len(weights), out)


def _videos(dataset: Dataset | Images) -> Dataset:
    if isinstance(dataset, Images):
        raise AiemError("the two-stage system has no pretraining, and reads no --images")
    return dataset
