"""AIEM as a system for the run driver: on annotated videos, or pretrained on captioned images."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence

from aiem_jax.backbones.towers import VisionEncoder
from aiem_jax.data.prepare import Dataset, Gathered, Images
from aiem_jax.data.splits import Item
from aiem_jax.errors import AiemError
from aiem_jax.nn.layers import Params
from aiem_jax.nn.text import TextSpec
from aiem_jax.phrases.swapping import table_for
from aiem_jax.platform import files, hosts
from aiem_jax.systems import fitting, registry
from aiem_jax.systems.aiem.assets import Assets
from aiem_jax.systems.aiem.jobs import CaptioningJob, PretrainingJob
from aiem_jax.systems.aiem.prepare import prepare
from aiem_jax.systems.aiem.prepare_images import PreparedImages, prepare_images
from aiem_jax.systems.aiem.trained import TrainedModel
from aiem_jax.systems.aiem.warm_start import WarmStart
from aiem_jax.systems.text_decoder import fetch_text_models
from aiem_jax.text.tokens import TokenIds
from aiem_jax.train import workdir
from aiem_jax.train.model_folder import Export, StoredAssets
from aiem_jax.train.system import Prepared, System, Values

log = logging.getLogger(__name__)


class AiemSystem(System):
    reads_pixels = True
    job: CaptioningJob | PretrainingJob | None = None  # once the data is prepared
    start: WarmStart | None = None
    tokenizer: str | None = None  # of an earlier stage

    def check(self, trains: bool) -> None:
        settings, stage = self.settings, self.settings.pretrain.stage
        if isinstance(self.dataset, Images) and stage == "none":
            raise AiemError(
                "--images is for pretraining: use --config caption_pretrain or simulated_pretrain, "
                "or add --config.pretrain.stage=captions or simulated"
            )
        if isinstance(self.dataset, Dataset) and stage != "none":
            raise AiemError(f"pretrain.stage is {stage}, which reads --images and no videos")
        super().check(trains)
        if settings.start.model and self.resumes:  # the earlier stage may be gone
            self.tokenizer = registry.load_assets(self.folder / workdir.ASSETS).tokenizer
        elif settings.start.model and trains:
            self.start = WarmStart(settings, self.folder)
            self.tokenizer = self.start.tokenizer
        fetch_text_models(settings)

    def fit_before_encoding(self, items: Sequence[Item]) -> Values:
        """Long events get long segments, where a longer window would make each step dearer."""
        time = self.settings.time
        if time.format != "stream" or not time.fit_window or self.start:
            return {}
        seconds = fitting.frame_seconds(self.settings, items) * time.frames_per_segment
        if seconds <= time.segment_seconds:
            return {}
        horizon = min(time.horizon_seconds * seconds / time.segment_seconds, 604_800)
        return {"time.segment_seconds": seconds, "time.horizon_seconds": horizon}

    def rehearse(self, blank: Gathered) -> None:
        prepared = prepare(self.settings, blank, self.tokenizer, rehearsal=True)
        self.job = CaptioningJob(prepared, self.scorer)
        self.compile_step(self.job)

    def prepare(self, data: Gathered) -> Prepared:
        prepared = prepare(self.settings, data, self.tokenizer)
        self.job = CaptioningJob(prepared, self.scorer, self.start)
        return Prepared(prepared.assets.stored(), prepared.fingerprint, prepared.references)

    def prepare_images(self, images: Images, trains: bool) -> Prepared:
        def rehearse(blank: PreparedImages) -> None:
            if trains:
                log.info("Compiling the step")
                self.job = PretrainingJob(blank)
                self.compile_step(self.job)

        prepared = prepare_images(self.settings, images, self.folder, self.tokenizer, rehearse)
        self.job = PretrainingJob(prepared, self.start)
        return Prepared(prepared.assets.stored(), prepared.fingerprint)

    def train(self) -> None:
        job = self.job
        assert job is not None
        loop = self.run_job(job)
        if isinstance(job, PretrainingJob) and (count := sum(hosts.gather(job.videos.replaced))):
            log.warning("Replaced %d unusable samples since step %d", count, loop.start)

    def score_without_retrieval(self, params: Params) -> Mapping[str, float]:
        assert isinstance(self.job, CaptioningJob)
        validation = self.job.validate(params, lambda: False, retrieve=False)
        return validation.scores if validation else {}

    def divided_sizes(self) -> tuple[Sequence[int], Sequence[int]]:
        model = self.settings.model
        return self.job.objective.divided_sizes() if self.job else ([model.width], [model.heads])

    @classmethod
    def text_decoder(cls, assets: StoredAssets) -> tuple[TokenIds, TextSpec]:
        own = Assets.of(assets)
        return own.vocabulary.ids, own.sizes.decoder

    @classmethod
    def load(cls, export: Export, phrases: files.PathLike | None, retrieve: bool) -> TrainedModel:
        assets = Assets.of(export.assets)
        retrieves = retrieve and assets.settings.retrieval.chance > 0
        if phrases is not None:
            table = table_for(phrases, assets.table if retrieves else None, export.assets.source)
            assets = dataclasses.replace(assets, table=table)
        encoder = VisionEncoder(*export.vit, assets.settings.compute) if export.vit else None
        return TrainedModel(assets, export.params, encoder, retrieves)


SYSTEM = AiemSystem
