"""The span model as a system for the run driver."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from aiem_jax.backbones.towers import VisionEncoder
from aiem_jax.data.prepare import Gathered, Images
from aiem_jax.data.splits import Item
from aiem_jax.errors import AiemError
from aiem_jax.nn.layers import Params
from aiem_jax.phrases.swapping import table_for
from aiem_jax.platform import files
from aiem_jax.systems import registry
from aiem_jax.systems.spans import networks
from aiem_jax.systems.spans.assets import Assets
from aiem_jax.systems.spans.fitting import fitted
from aiem_jax.systems.spans.job import SpansJob
from aiem_jax.systems.spans.prepare import prepare
from aiem_jax.systems.spans.retrieval import Order
from aiem_jax.systems.spans.settings import SpansSettings
from aiem_jax.systems.spans.trained import SpanModel
from aiem_jax.systems.spans.warm_start import WarmStart
from aiem_jax.systems.text_decoder import fetch_text_models
from aiem_jax.train import workdir
from aiem_jax.train.model_folder import Export
from aiem_jax.train.system import Model, Prepared, System, Values


class SpansSystem(System):
    settings: SpansSettings
    job: SpansJob  # once the data is prepared
    start: WarmStart | None = None

    def check(self, trains: bool) -> None:
        settings = self.settings
        if isinstance(self.dataset, Images):
            raise AiemError(
                "--images is for pretraining: add --config.pretrain.stage=captions or simulated"
            )
        super().check(trains)
        if settings.start.model and trains and not self.resumes:
            self.start = WarmStart(settings, self.folder)
        fetch_text_models(settings)

    def fit_before_encoding(self, items: Sequence[Item]) -> Values:
        values = fitted(self.settings, items)
        if self.start and self.start.earlier:  # its weights count in frames
            return {"train.steps": values["train.steps"], **_timing(self.start.earlier.settings)}
        return values

    def rehearse(self, blank: Gathered) -> None:
        self.prepare_spans(blank, rehearsal=True)
        self.compile_step(self.job)

    def prepare(self, data: Gathered) -> Prepared:
        return self.prepare_spans(data, rehearsal=False)

    def prepare_spans(self, data: Gathered, rehearsal: bool) -> Prepared:
        tokenizer, earlier = None, None
        if self.resumes:
            earlier = Assets.of(registry.load_assets(self.folder / workdir.ASSETS))
            tokenizer = earlier.vocabulary.json
        elif self.start:
            tokenizer, earlier = self.start.tokenizer, self.start.earlier
        if earlier and earlier.reads != data.reads:
            earlier = None
        prepared = prepare(self.settings, data, tokenizer, earlier, rehearsal)
        self.job, own = SpansJob(prepared, self.scorer, self.start), prepared.assets.retrieval
        if self.job.validates:
            self.scorer.expect(
                e.sentence for items in data.sources for i in items for e in i.events
            )
        fingerprint = data.fingerprint | {
            "retrieval.embedder": own.table.embedder_identity if own else "",
            "retrieval.table": files.digest(own.table.texts if own else None),
        }
        return Prepared(prepared.assets.stored(), fingerprint, data.references)

    def train(self) -> None:
        self.run_job(self.job)

    def score_without_retrieval(self, params: Params) -> Mapping[str, float]:
        validation = self.job.validate(params, lambda: False, retrieve=False)
        return validation.scores if validation else {}

    def divided_sizes(self) -> tuple[Sequence[int], Sequence[int]]:
        return networks.divided_sizes(self.settings)

    @classmethod
    def load(cls, export: Export, phrases: files.PathLike | None, retrieve: bool) -> Model:
        return cls.load_spans(export, phrases, retrieve)

    @staticmethod
    def load_spans(export: Export, phrases: files.PathLike | None, retrieve: bool) -> SpanModel:
        assets = Assets.of(export.assets)
        retrieves = retrieve and assets.settings.retrieval.chance > 0
        if phrases is not None:
            own = assets.retrieval
            table = table_for(
                phrases, own.table if own and retrieves else None, export.assets.source
            )
            assert own is not None
            order = Order.fit([], np.zeros(0), len(table.phrases))
            own = own._replace(table=table, quotes=False, order=order)
            assets = dataclasses.replace(assets, retrieval=own)
        encoder = VisionEncoder(*export.vit, assets.settings.compute) if export.vit else None
        return SpanModel(assets, export.params, encoder, retrieves)


def _timing(settings: SpansSettings) -> Values:
    keys = settings.described().items()
    return {
        name: key.value for name, key in keys if key.fitted and name.startswith(("time.", "spans."))
    }


SYSTEM = SpansSystem
