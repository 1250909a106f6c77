"""The two-stage system, for the run driver."""

import json
import logging
import math
from collections.abc import Iterable, Mapping, Sequence

import jax
import numpy as np
from etils import epath

from aiem_jax.backbones.towers import VisionEncoder
from aiem_jax.data.prepare import Dataset, Gathered
from aiem_jax.errors import AiemError
from aiem_jax.metrics.java import HOW_TO_INSTALL
from aiem_jax.platform import files, hosts
from aiem_jax.settings import Settings
from aiem_jax.train import logs, mesh, workdir
from aiem_jax.train.model_folder import Export, StoredAssets
from aiem_jax.train.stage import Stage
from aiem_jax.train.system import Checkpoint, Prepared, System, Values
from aiem_jax.two_stage.assets import Assets, captioner_name, divided_sizes
from aiem_jax.two_stage.offline import OfflineModel
from aiem_jax.two_stage.pipeline import Pipeline
from aiem_jax.two_stage.settings import TwoStageSettings
from aiem_jax.two_stage.training import corpus, measures, planning, stages
from aiem_jax.two_stage.training.jobs import StageJob
from aiem_jax.two_stage.training.trainer import Trainer

log = logging.getLogger(__name__)


class TwoStageSystem(System):
    parts = ("captions", "proposals")
    settings: TwoStageSettings

    def check(self, trains: bool) -> None:
        own, dataset = self.settings.two_stage, self.dataset
        if isinstance(dataset, Dataset) and own.split == "enlarged" and not dataset.validation:
            raise AiemError("two_stage.split=enlarged trains on part of --val, which is not given")
        if isinstance(dataset, Dataset) and own.object_streams and dataset.inputs.videos:
            raise AiemError(
                "two_stage.object_streams names feature streams, so it needs --features"
            )
        super().check(trains)
        rewarded = own.reinforce.step_share or own.reinforce.augmented_share
        needs_java = trains and self.part != "proposals" and rewarded and own.reinforce.meteor
        if needs_java and not self.scorer.has_meteor:
            raise AiemError(
                f"the METEOR reward needs Java: {HOW_TO_INSTALL}, or train on CIDEr alone with "
                "--config.two_stage.reinforce.meteor=0"
            )

    def fit_after_encoding(self, data: Gathered) -> Values:
        counts = [len(item.events) for source in data.sources for item in source]
        many = min(math.ceil(1.25 * np.quantile(counts, 0.9)), 1024)
        most = max(many, self.settings.two_stage.pointer.most_events)
        return {"two_stage.pointer.most_events": most, "two_stage.rerank.keep": max(1, many)}

    def rehearse(self, blank: Gathered) -> None:
        assert isinstance(self.dataset, Dataset)
        settings = self.settings
        settings = settings if self.resumes else settings.fit(self.fit_after_encoding(blank))
        rehearsed = corpus.prepare(settings, self.dataset, blank, rehearsal=True)
        for stage in self._stages(rehearsed, self.networks()):
            self.compile_step(StageJob(stage, rehearsed, {}, self.scorer))

    def prepare(self, data: Gathered) -> Prepared:
        assert isinstance(self.dataset, Dataset)
        self.corpus = corpus.prepare(self.settings, self.dataset, data)
        return Prepared(self.corpus.assets.stored(), data.fingerprint, self.corpus.references)

    def train(self) -> None:
        path = self.folder / logs.VALIDATION
        hosts.on_first(lambda: path.unlink(missing_ok=True))  # a key may have changed since
        pipeline = self.trained(self.networks())
        if self.corpus.references:
            validation = measures.whole_system(pipeline, self.corpus, self.scorer)

            def note() -> None:
                step = logs.read_rows(self.folder / logs.METRICS)[-1]["step"]
                files.write_text(path, json.dumps(validation.row(step)) + "\n")

            hosts.on_first(note)

    def measure(self) -> Mapping[str, float]:
        pipeline, first = self.trained(self.networks()), self.settings.two_stage.ensemble[0]
        if self.part == "proposals":
            return measures.proposals(pipeline, self.corpus)
        return measures.true_proposals(pipeline, self.corpus, self.scorer, first) or {}

    def networks(self) -> list[str]:
        """Those that the whole system needs, or else `self.part`."""
        own = self.settings.two_stage
        captioners = [captioner_name(switches) for switches in own.ensemble]
        if self.part == "proposals":
            return ["ranking"] if own.proposals.method == "ranking" else ["ranking", "pointer"]
        if self.part == "captions":
            return captioners[:1]
        return ["concepts", "context", "ranking", "pointer", *captioners]

    def trained(self, networks: Iterable[str]) -> Pipeline:
        """Trains the stages that these networks need."""
        kind, shape = jax.devices()[0].device_kind, mesh.describe(self.mesh_shape())
        log.info("Training on %s, %s", kind, shape)
        needed = self._stages(self.corpus, networks)
        trainer = Trainer(needed, self.corpus, self.scorer, self.make_mesh(), self.folder)
        return Pipeline(self.corpus.assets, trainer.run())

    def _stages(self, prepared: corpus.Corpus, networks: Iterable[str]) -> list[stages.Stage]:
        planned = stages.plan(prepared.assets, prepared.data.fingerprint, self.folder)
        return stages.leading_to(planned, networks)

    def divided_sizes(self) -> tuple[Sequence[int], Sequence[int]]:
        return divided_sizes(self.settings)

    @classmethod
    def planned_stages(cls, settings: Settings, target_tokens: int) -> Sequence[Stage]:
        """Sentences are always padded to `decoder.max_tokens`, whatever `target_tokens` is."""
        return planning.planned_stages(settings)

    @classmethod
    def has_checkpoints(cls, folder: epath.Path, settings: Settings) -> bool:
        assert isinstance(settings, TwoStageSettings)
        began = (folder / workdir.MODEL).exists() or bool(logs.read_rows(folder / logs.METRICS))
        return began and stages.stages_folder(folder, settings).exists()

    @classmethod
    def checkpoint(cls, folder: epath.Path, assets: StoredAssets, step: str) -> Checkpoint:
        """`step` is "best" or "latest", of each network's last stage."""
        if step not in ("best", "latest"):
            raise AiemError(f"{folder} counts steps in each of its stages: choose best or latest")
        planned = stages.plan(Assets.of(assets), workdir.recorded(folder)["data"], folder)
        if missing := [stage.label for stage in planned if not stage.is_finished()]:
            raise AiemError(
                f"{folder} cannot be exported before its stage {missing[0]} is finished"
            )
        last = {stage.network: stage for stage in planned}
        weights = {network: stage.params(step) for network, stage in last.items()}
        rows = logs.read_rows(folder / logs.VALIDATION)
        validation = logs.Validation.of(rows[-1]) if rows else None
        if validation and step == "latest":  # the best ones were scored
            validation = validation._replace(scores={})
        return Checkpoint(f"{len(weights)} networks", weights, validation)

    @classmethod
    def load(cls, export: Export, phrases: files.PathLike | None, retrieve: bool) -> OfflineModel:
        if phrases is not None:
            raise AiemError(f"{export.assets.source} is a two-stage model, which uses no phrases")
        assets = Assets.of(export.assets)
        encoder = VisionEncoder(*export.vit, assets.settings.compute) if export.vit else None
        return OfflineModel(Pipeline(assets, export.params), encoder)
