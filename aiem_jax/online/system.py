"""The online captioner as a system for the run driver."""

import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from etils import epath

from aiem_jax.backbones.towers import VisionEncoder
from aiem_jax.data.prepare import Dataset, Gathered, Images
from aiem_jax.data.splits import Item
from aiem_jax.data.transcripts import whisper_model
from aiem_jax.errors import AiemError
from aiem_jax.nn.layers import Params
from aiem_jax.online import warm_start
from aiem_jax.online.captioner import OnlineCaptioner
from aiem_jax.online.composition import Composition, Examples, Search
from aiem_jax.online.job import OnlineJob, Stop, best_of, validate
from aiem_jax.online.pretrain.prepare import prepare_images
from aiem_jax.online.pretrain.simulated import SimulatedVideos
from aiem_jax.online.settings import OnlineSettings
from aiem_jax.online.spans import fitting as span_fitting
from aiem_jax.online.spans import prepare as spans
from aiem_jax.online.spans.composition import SpanComposition
from aiem_jax.online.spans.examples import Examples as SpanExamples
from aiem_jax.online.spans.naming_search import NamingSearch
from aiem_jax.online.spans.search import SpanSearch
from aiem_jax.online.spans.stage import SpanStage
from aiem_jax.online.text_decoder import fetch_text_models
from aiem_jax.online.time_tokens import prepare as time_tokens
from aiem_jax.online.time_tokens.composition import TimeTokenComposition
from aiem_jax.online.time_tokens.search import TimeTokenSearch
from aiem_jax.online.time_tokens.stage import TimeTokenStage
from aiem_jax.online.vlm import training as writing
from aiem_jax.online.vlm.search import WriterSearch
from aiem_jax.online.vlm.stage import WriterStage
from aiem_jax.phrases.swapping import table_for
from aiem_jax.platform import files, hosts
from aiem_jax.settings import Settings
from aiem_jax.systems import registry
from aiem_jax.train import workdir
from aiem_jax.train.logs import Validation
from aiem_jax.train.model_folder import Export, StoredAssets
from aiem_jax.train.stage import Stage
from aiem_jax.train.system import Checkpoint, Prepared, System, Values

# From the settings, the data, and the earlier model whose weights go on training. The last argument
# asks for a rehearsal, which is on blank tokens and needs only the right shapes.
Prepare = Callable[
    [OnlineSettings, Gathered, Composition | None, bool], tuple[Composition, Examples]
]
log = logging.getLogger(__name__)


class Kind(NamedTuple):
    """The code of one composition."""

    fitted: Callable[[OnlineSettings, Sequence[Item]], Values]
    prepare: Prepare
    load: Callable[[StoredAssets], Composition]
    search: Callable[[Any, Params, bool], Search]
    assumed: Callable[[OnlineSettings, int], Stage]


TIME_TOKENS = Kind(
    time_tokens.fitted,
    time_tokens.prepare,
    TimeTokenComposition.of,
    TimeTokenSearch,
    TimeTokenStage.assumed,
)
SPANS = Kind(span_fitting.fitted, spans.prepare, SpanComposition.of, SpanSearch, SpanStage.assumed)


def kind_of(settings: Settings) -> Kind:
    if not isinstance(settings, OnlineSettings):
        raise AiemError(f"a model of system={settings.system} cannot start one of system=online")
    return SPANS if settings.scores_spans else TIME_TOKENS


def composition_of(assets: StoredAssets) -> Composition:
    return kind_of(assets.settings).load(assets)


def _searches(model: Composition, params: Params, retrieves: bool) -> list[Search]:
    """Those that validation chooses from."""
    settings, searches = model.settings, list[Search]()
    is_fixed = "decode.naming" in settings.explicit
    if not (is_fixed and settings.decode.naming):
        searches.append(kind_of(settings).search(model, params, retrieves))
    if isinstance(model, SpanComposition) and (
        settings.decode.naming if is_fixed else model.labels
    ):
        searches.append(NamingSearch(model, params))
    return searches


class OnlineSystem(System):
    settings: OnlineSettings
    job: OnlineJob | None = None  # once the data is prepared
    writer: writing.WriterTraining | None = None  # likewise, where there is a second stage
    earlier: Composition | None = None  # the run's own if it resumes, or else `start.model`
    start: warm_start.WarmStart | None = None

    @property
    def reads_pixels(self) -> bool:  # type: ignore[override]
        return not self.settings.scores_spans

    @property
    def has_videos(self) -> bool:
        return isinstance(self.dataset, Dataset) and self.dataset.inputs.videos is not None

    @property
    def has_speech(self) -> bool:
        return isinstance(self.dataset, Dataset) and self.dataset.inputs.has_speech

    @property
    def has_writer(self) -> bool:
        """It needs frames to see or words to read."""
        sees = self.has_videos and self.settings.writer.frames > 0
        return self.settings.has_writer and (sees or self.has_speech)

    @property
    def last_stage(self) -> epath.Path:
        return self.folder / writing.STAGE if self.has_writer else self.folder

    def check(self, trains: bool) -> None:
        stage = self.settings.pretrain.stage
        if isinstance(self.dataset, Images) and stage == "none":
            raise AiemError(
                "--images is for pretraining: use --config caption_pretrain or simulated_pretrain, "
                "or add --config.pretrain.stage=captions or simulated"
            )
        if isinstance(self.dataset, Dataset) and stage != "none":
            raise AiemError(f"pretrain.stage is {stage}, which reads --images and no videos")
        if not (self.has_videos or "model.streams" in self.settings.explicit):
            model = dataclasses.replace(self.settings.model, streams="")  # they need pictures
            self.settings = dataclasses.replace(self.settings, model=model)
        if self.has_writer and not self.has_videos:
            self.settings = writing.without_pictures(self.settings)
        if isinstance(self.dataset, Dataset):  # so that the export transcribes as training did
            whisper = whisper_model(self.dataset.inputs.speech, self.settings.speech)
            self.settings = self.settings.fit({"speech.model": whisper})
        super().check(trains)
        settings = self.settings.for_stage()
        if self.resumes:
            self.earlier = composition_of(registry.load_assets(self.folder / workdir.ASSETS))
        elif settings.start.model and trains:
            folder = warm_start.exported(settings.start.model)
            self.earlier = composition_of(registry.load_assets(folder))
            warm_start.require_compatible(folder, self.earlier, settings)
            self.start = warm_start.WarmStart(folder, self.earlier, self.folder)
        fetch_text_models(settings)
        if self.has_writer:
            writing.fetch_writer(settings)
            if trains:
                self.require_not_past(self.last_stage, "writer.steps")
        elif settings.has_writer:
            log.info("The writer has no pictures and no speech, so this trains as `small` does")

    def fit_before_encoding(self, items: Sequence[Item]) -> Values:
        values = dict(kind_of(self.settings).fitted(self.settings, items))
        return values | (writing.fitted(self.settings, items) if self.has_writer else {})

    def rehearse(self, blank: Gathered) -> None:
        self._prepare(blank, rehearsal=True)
        for job in self.jobs:
            self.compile_step(job)

    def prepare(self, data: Gathered) -> Prepared:
        model, items = self._prepare(data, False), [i for source in data.sources for i in source]
        if data.references:
            self.scorer.expect(event.sentence for item in items for event in item.events)
        log.info(
            "Prepared %d training videos with %d events, %d validation videos and %d phrases",
            len({item.id for item in items}),
            sum(len(item.events) for item in items),
            len({name for videos in data.references for name in videos}),
            len(model.table.phrases) if model.table else 0,
        )
        prepared = Prepared(model.stored(), data.fingerprint | model.fingerprint, data.references)
        return self.writer.prepare(prepared) if self.writer else prepared

    def _prepare(self, data: Gathered, rehearsal: bool) -> Composition:
        settings = self.settings.for_features() if data.reads.features else self.settings
        if self.earlier and self.resumes:  # its weights have the shapes of its own window
            settings = dataclasses.replace(settings, time=self.earlier.settings.time)
        elif self.earlier:
            warm_start.require_clear_inputs(self.earlier, settings, data.reads)
        model, examples = kind_of(settings).prepare(settings, data, self.earlier, rehearsal)

        def validation(params: Params, stop: Stop, retrieves: bool) -> Validation | None:
            searches = _searches(model, model.whole_params(params), retrieves)
            return best_of([validate(own, settings, data, self.scorer, stop) for own in searches])

        self.job = OnlineJob(model, examples, validation if data.references else None, self.start)
        if self.has_writer:
            assert isinstance(model, SpanComposition) and isinstance(examples, SpanExamples)
            inputs = model, examples.labelled, data
            self.writer = writing.WriterTraining(*inputs, self.scorer, self.folder, rehearsal)
        return model

    @property
    def jobs(self) -> list[OnlineJob]:
        return [job for job in (self.job, self.writer and self.writer.job) if job]

    def prepare_images(self, images: Images, trains: bool) -> Prepared:
        def rehearse(blank: SimulatedVideos) -> None:
            if trains:
                log.info("Compiling the step")
                self.job = OnlineJob(blank.model, blank)
                self.compile_step(self.job)

        tokenizer = self.earlier.vocabulary.json if self.earlier else None
        videos, fingerprint = prepare_images(
            self.settings, images, self.folder, tokenizer, rehearse
        )
        self.job = OnlineJob(videos.model, videos, None, self.start)
        return Prepared(videos.model.stored(), fingerprint)

    def train(self) -> None:
        assert self.job is not None
        loop, examples = self.run_job(self.job), self.job.examples
        if isinstance(examples, SimulatedVideos) and (
            count := sum(hosts.gather(examples.replaced))
        ):
            log.warning("Replaced %d unusable samples since step %d", count, loop.start)
        if self.writer:
            self.writer.use_best_spans()
            self.run_job(self.writer.job, self.last_stage)

    def score_without_retrieval(self, params: Params) -> Mapping[str, float]:
        validation = self.jobs[-1].validate(params, lambda: False, retrieve=False)
        return validation.scores if validation else {}

    def divided_sizes(self) -> tuple[Sequence[int], Sequence[int]]:
        widths, heads = [self.settings.model.width], [self.settings.model.heads]
        for job in self.jobs:
            own = job.stage.divided_sizes()
            widths, heads = widths + own[0], heads + own[1]
        return widths, heads

    @classmethod
    def planned_stages(cls, settings: Settings, target_tokens: int) -> list[Stage]:
        assert isinstance(settings, OnlineSettings)
        stages = [kind_of(settings).assumed(settings, target_tokens)]
        return (
            [*stages, WriterStage.assumed(settings, target_tokens)]
            if settings.has_writer
            else stages
        )

    @classmethod
    def has_checkpoints(cls, folder: epath.Path, settings: Settings) -> bool:
        stages = folder, folder / writing.STAGE
        return any(System.has_checkpoints(stage, settings) for stage in stages)

    @classmethod
    def checkpoint(cls, folder: epath.Path, assets: StoredAssets, step: str) -> Checkpoint:
        if "writer" in assets.facts:
            return writing.checkpoint(folder, assets, step)
        return super().checkpoint(folder, assets, step)

    @classmethod
    def exported_params(cls, assets: StoredAssets, params: Params) -> Params:
        return composition_of(assets).whole_params(params)

    @classmethod
    def load(
        cls, export: Export, phrases: files.PathLike | None, retrieve: bool
    ) -> OnlineCaptioner:
        model = composition_of(export.assets)
        settings, retrieves = model.settings, retrieve and model.settings.retrieval.chance > 0
        if phrases is not None:
            own = model.table if retrieves else None
            model = model.with_table(table_for(phrases, own, export.assets.source))
        if isinstance(model, SpanComposition) and settings.decode.naming and phrases is None:
            search: Search = NamingSearch(model, export.params)
        else:
            search = kind_of(settings).search(model, export.params, retrieves)
        if isinstance(search, SpanSearch) and "writer" in export.params and settings.writer.trust:
            search = WriterSearch.load(search, export)
        encoder = VisionEncoder(*export.vit, settings.compute) if export.vit else None
        return OnlineCaptioner(model, search, encoder)
