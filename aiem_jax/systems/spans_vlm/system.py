"""The span system with a second stage, which fine-tunes the writer in the run's `writer/`."""

import dataclasses
import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath

from aiem_jax.backbones import pretrained
from aiem_jax.backbones.smolvlm import Chat
from aiem_jax.data import checksums
from aiem_jax.data.prepare import Dataset, Gathered
from aiem_jax.data.splits import Item
from aiem_jax.nn.layers import Params
from aiem_jax.platform import files, hosts
from aiem_jax.settings import Settings
from aiem_jax.systems.spans.system import SpansSystem
from aiem_jax.systems.spans.trained import SpanModel
from aiem_jax.systems.spans_vlm.assets import WriterAssets
from aiem_jax.systems.spans_vlm.image_tokens import FrameEncoder
from aiem_jax.systems.spans_vlm.job import AdapterJob
from aiem_jax.systems.spans_vlm.objective import divided_sizes
from aiem_jax.systems.spans_vlm.settings import SpansVlmSettings
from aiem_jax.systems.spans_vlm.trained import SpansVlmModel
from aiem_jax.systems.spans_vlm.wording import SpanWriter
from aiem_jax.train import logs
from aiem_jax.train.model_folder import Export, StoredAssets
from aiem_jax.train.system import Checkpoint, Model, Prepared, Values

STAGE = "writer"
VALIDATED_WITH = "spans.json"  # names the span model's checkpoint that the stage's scores are of
EPOCHS, FEWEST_STEPS, MOST_STEPS = 2, 40, 10_000
log = logging.getLogger(__name__)


class SpansVlmSystem(SpansSystem):
    settings: SpansVlmSettings
    adapter_job: AdapterJob  # once videos are prepared

    @property
    def has_pixels(self) -> bool:
        return not isinstance(self.dataset, Dataset) or self.dataset.inputs.videos is not None

    @property
    def last_stage(self) -> epath.Path:
        return self.folder / STAGE if self.has_pixels else self.folder

    def check(self, trains: bool) -> None:
        super().check(trains)
        if not self.has_pixels:
            log.info(
                "Feature files have no pictures for the writer, so this trains as `small` does"
            )
            return
        own = self.settings.writer
        Chat.load(own.name, pretrained.writer_spec(own.name))
        pretrained.fetch(own.name)
        if trains:
            self.require_not_past(self.last_stage, "writer.steps")

    def fit_before_encoding(self, items: Sequence[Item]) -> Values:
        values, train = dict(super().fit_before_encoding(items)), self.settings.train
        if self.has_pixels:
            steps = math.ceil(EPOCHS * sum(len(item.events) for item in items) / train.batch_size)
            most = train.steps if "train.steps" in self.settings.explicit else MOST_STEPS
            values["writer.steps"] = min(max(steps, FEWEST_STEPS), most)
        return values

    def rehearse(self, blank: Gathered) -> None:
        self.prepare_spans(blank, rehearsal=True)
        job = AdapterJob(self.settings, blank, self.scorer)
        job.use_blank_frames()
        self.compile_step(self.job)
        self.compile_step(job)

    def prepare(self, data: Gathered) -> Prepared:
        prepared = super().prepare(data)
        if not self.has_pixels:
            return prepared
        self.adapter_job = job = AdapterJob(self.settings, data, self.scorer)
        job.store_training_frames()
        fingerprint = {**prepared.fingerprint, "writer.name": job.assets.identity}
        assets = job.assets.added_to(prepared.assets, self.settings.writer.name)
        return Prepared(assets, fingerprint, prepared.references)

    def train(self) -> None:
        super().train()
        if not self.has_pixels:
            return
        stored = self.job.assets.stored()

        def best_spans() -> tuple[str, Mapping[str, Any]]:
            """Scores that were of other spans no longer hold."""
            name, _, validation = SpansSystem.checkpoint(self.folder, stored, "best")
            if checksums.read_note(note := self.last_stage / VALIDATED_WITH) != name:
                (self.last_stage / logs.VALIDATION).unlink(missing_ok=True)
                checksums.write_note(note, name)
            return name.removeprefix("step "), validation.calibrated if validation else {}

        step, point = hosts.from_first(best_spans)
        params, settings = SpansSystem.checkpoint(self.folder, stored, step).params, self.settings
        assets = dataclasses.replace(self.job.assets, settings=settings.fit(point))
        self.adapter_job.spans = SpanModel(assets, params, None, settings.retrieval.chance > 0)
        log.info("Fine-tuning %s to word the spans of step %s", settings.writer.name, step)
        self.run_job(self.adapter_job, self.last_stage)

    def score_without_retrieval(self, params: Params) -> Mapping[str, float]:
        if not self.has_pixels:
            return super().score_without_retrieval(params)
        job = self.adapter_job
        job.spans = SpanModel(job.spans.assets, job.spans.params, retrieves=False)
        validation = job.validate(params, lambda: False)
        return validation.scores if validation else {}

    def divided_sizes(self) -> tuple[Sequence[int], Sequence[int]]:
        widths, heads = super().divided_sizes()
        if not self.has_pixels:
            return widths, heads
        own = divided_sizes(pretrained.writer_spec(self.settings.writer.name))
        return [*widths, *own[0]], [*heads, *own[1]]

    @classmethod
    def has_checkpoints(cls, folder: epath.Path, settings: Settings) -> bool:
        return any(SpansSystem.has_checkpoints(own, settings) for own in (folder, folder / STAGE))

    @classmethod
    def checkpoint(cls, folder: epath.Path, assets: StoredAssets, step: str) -> Checkpoint:
        """`step` is of the adapters. The span model is always its best."""
        if assets.reads.features:
            return super().checkpoint(folder, assets, step)
        assert isinstance(assets.settings, SpansVlmSettings)
        spans = super().checkpoint(folder, assets, "best")
        name, adapters, own = super().checkpoint(folder / STAGE, assets, step)
        if own is None or checksums.read_note(folder / STAGE / VALIDATED_WITH) != spans.name:
            own = logs.Validation({})
        validation = spans.validation and logs.Validation(
            own.scores, {**spans.validation.calibrated, **own.calibrated}
        )
        writer = WriterAssets.of(assets).pretrained(assets.settings.writer.name)
        params = spans.params | adapters | {"writer": writer}
        return Checkpoint(f"{spans.name} of the spans and {name} of the writer", params, validation)

    @classmethod
    def load(cls, export: Export, phrases: files.PathLike | None, retrieve: bool) -> Model:
        spans, settings = cls.load_spans(export, phrases, retrieve), export.assets.settings
        assert isinstance(settings, SpansVlmSettings)
        if "writer" not in export.params or not settings.writer.trust:
            return spans
        assets, weights = WriterAssets.of(export.assets), export.params["writer"]
        writer = SpanWriter(assets, settings, weights["decoder"], export.params["adapters"])
        return SpansVlmModel(spans, FrameEncoder(assets.spec, weights, settings), writer)


SYSTEM = SpansVlmSystem
