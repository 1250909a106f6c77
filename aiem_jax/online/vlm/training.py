"""The second stage of a run, which fine-tunes the writer in the run's `writer/`.

The writer of `base` makes two passes over the events, in 40 to 10,000 steps. A `train.steps` that
you set also caps it. Validation tries six weights for the writer's vote, and keeps the one with the
best CIDEr.
"""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from etils import epath

from aiem_jax.backbones import pretrained
from aiem_jax.backbones.smolvlm import Chat
from aiem_jax.data.order import Positions
from aiem_jax.data.prepare import Gathered
from aiem_jax.data.splits import Item
from aiem_jax.data.store import checksums
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.metrics.scorer import Scorer
from aiem_jax.metrics.scores import HEADLINE
from aiem_jax.nn.layers import Params
from aiem_jax.online.composition import Learner
from aiem_jax.online.job import OnlineJob, Stop, scan_validation_videos
from aiem_jax.online.settings import OnlineSettings
from aiem_jax.online.spans.composition import SpanComposition
from aiem_jax.online.spans.examples import Labelled
from aiem_jax.online.spans.search import SpanSearch
from aiem_jax.online.vlm.assets import WriterAssets
from aiem_jax.online.vlm.describing import SpanWriter
from aiem_jax.online.vlm.examples import Examples
from aiem_jax.online.vlm.image_tokens import FrameEncoder, FrameStore
from aiem_jax.online.vlm.prompts import Prompts
from aiem_jax.online.vlm.search import WriterSearch
from aiem_jax.online.vlm.stage import Batch, WriterStage
from aiem_jax.online.warm_start import WarmStart, exported
from aiem_jax.platform import hosts
from aiem_jax.systems import evaluation, registry
from aiem_jax.train import logs, workdir
from aiem_jax.train.model_folder import StoredAssets
from aiem_jax.train.system import Checkpoint, Prepared, System
from aiem_jax.train.verdict import by_label

STAGE = workdir.SECOND_STAGE
VALIDATED_WITH = "spans.json"  # names the span model's checkpoint that the stage's scores are of
EPOCHS, FEWEST_STEPS, MOST_STEPS = 2, 40, 10_000
TRUSTS = (0.7, 0.85, 0.5, 1.0, 0.3, 0.0)  # ties go to the first
log = logging.getLogger(__name__)


def fetch_writer(settings: OnlineSettings) -> None:
    """So that a wrong name stops a run at once."""
    WriterStage.assumed(settings)
    pretrained.fetch(settings.writer.name)


def without_pictures(settings: OnlineSettings) -> OnlineSettings:
    """For a writer that reads only speech."""
    keys = settings.writer
    if keys.frames and "writer.frames" in settings.explicit:
        raise AiemError("writer.frames are pictures, so they need --videos")
    return dataclasses.replace(settings, writer=dataclasses.replace(keys, frames=0))


def fitted(settings: OnlineSettings, items: Sequence[Item]) -> dict[str, Any]:
    train = settings.train
    steps = math.ceil(EPOCHS * sum(len(item.events) for item in items) / train.batch_size)
    most = train.steps if "train.steps" in settings.explicit else MOST_STEPS
    return {"writer.steps": min(max(steps, FEWEST_STEPS), most)}


@dataclass
class Adapters(Learner):
    settings: OnlineSettings
    assets: WriterAssets
    hears: bool

    def __post_init__(self) -> None:
        spec, length = self.assets.spec, self.assets.sentence_length
        prompts = Prompts(self.assets.chat, self.settings.writer, self.hears)
        self.stage = WriterStage(self.settings.for_writer(), spec, prompts, length)

    @functools.cached_property
    def weights(self) -> Params:
        return self.assets.pretrained(self.settings.writer)

    def frozen(self) -> Params:
        return self.weights["decoder"]

    def weight_inputs(self) -> dict[str, tuple[str, Any]]:
        return {"adapters": ("another writer", self.assets.identity)}


class WriterTraining:
    def __init__(
        self,
        spans: SpanComposition,
        labelled: Labelled,
        data: Gathered,
        scorer: Scorer,
        folder: epath.Path,
        rehearsal: bool,
    ) -> None:
        self.spans, self.data, self.scorer, self.folder = spans, data, scorer, folder
        self.settings, self.rehearsal = spans.settings, rehearsal
        name, hears = self.settings.writer.name, spans.speech is not None
        spec = pretrained.writer_spec(name)
        chat = Chat.load(name, spec)
        prompts = Prompts(chat, self.settings.writer, hears)
        self.examples = Examples(spans, labelled, data, spec, prompts)
        assets = WriterAssets(spec, chat, pretrained.identity(name), self.examples.length)
        self.adapters, self.store = Adapters(self.settings, assets, hears), FrameStore(data, assets)
        self.job = OnlineJob(self.adapters, self, self.validate if data.references else None)

    def prepare(self, prepared: Prepared) -> Prepared:
        """Stores the training events' frames, and adds the writer to what the run records."""
        self.store.fill(self.examples.wanted, self._encoder)
        assets = self.adapters.assets
        fingerprint = {**prepared.fingerprint, "writer.name": assets.identity}
        stored = assets.added_to(prepared.assets, self.settings.writer.name)
        return Prepared(stored, fingerprint, prepared.references)

    def batches(self, positions: Positions, spare_bytes: int = 0) -> Iterator[Batch]:
        blank = np.zeros(self.store.shape, np.float16)
        return self.examples.batches(
            positions, (lambda *_: blank) if self.rehearsal else self.store.read
        )

    def use_best_spans(self) -> None:
        """Once the first stage is done. Scores that were of other spans no longer hold."""
        stored, own = self.spans.stored(), self.folder / STAGE

        def best() -> tuple[str, Mapping[str, Any]]:
            name, _, validation = System.checkpoint(self.folder, stored, "best")
            if checksums.read_note(own / VALIDATED_WITH) != name:
                (own / logs.VALIDATION).unlink(missing_ok=True)
                checksums.write_note(own / VALIDATED_WITH, name)
            return name.removeprefix("step "), validation.calibrated if validation else {}

        step, point = hosts.from_first(best)
        self.span_params = self.spans.whole_params(
            System.checkpoint(self.folder, stored, step).params
        )
        self.spans = dataclasses.replace(self.spans, settings=self.settings.fit(point))
        if not System.has_checkpoints(own, self.settings):
            self.job.start = self._warm_start()
        log.info("Fine-tuning %s to describe the spans of step %s", self.settings.writer.name, step)

    def _warm_start(self) -> WarmStart | None:
        if not self.settings.start.model:
            return None
        stored = registry.load_assets(folder := exported(self.settings.start.model))
        if "writer" not in stored.facts or not isinstance(stored.settings, OnlineSettings):
            return None
        earlier = Adapters(stored.settings, WriterAssets.of(stored), self.adapters.hears)
        return WarmStart(folder, earlier, self.folder / STAGE)

    def validate(self, params: Params, stop: Stop, retrieves: bool) -> logs.Validation | None:
        """Each span is described once. Choosing `writer.trust` only counts the votes again."""
        finder = SpanSearch(self.spans, self.span_params, retrieves)
        references = self.data.references
        assets, decoder = self.adapters.assets, self.adapters.frozen()
        writer = SpanWriter(assets, self.spans, decoder, params["adapters"])
        search = WriterSearch(finder, None, writer)  # it reads the store's tokens
        if (scanned := scan_validation_videos(finder, self.data, stop, any_point=False)) is None:
            return None
        spans = {name: finder.spans(own, finder.settings.decode) for name, own in scanned.items()}
        self.store.fill(hosts.merge(search.wanted(spans)), self._encoder, stop)
        if any(hosts.gather(stop())):
            return None
        names = sorted({name for videos in references for name in videos})
        drafts, _, whole = evaluation.share_out(
            names, lambda _: search.drafts(spans, self.store.read), stop
        )
        if not whole:
            return None

        def captions(trust: float) -> dict[str, list[Event]]:
            mine = {name: [search.event(one, trust) for one in own] for name, own in drafts.items()}
            return evaluation.merge_captions(mine)

        point = {} if "writer.trust" in self.settings.explicit else self._calibrated(captions)
        predictions = captions(self.settings.fit(point).writer.trust)
        scores = evaluation.score_once(self.scorer, predictions, references, stop)
        if scores is None:
            return None
        return logs.Validation(scores, point, by_label(predictions, references))

    def _calibrated(
        self, captions: Callable[[float], Mapping[str, Sequence[Event]]]
    ) -> dict[str, float]:
        """By CIDEr or else BLEU-4, which need no Java."""
        scorer, merits = Scorer(meteor=False), {}
        for trust in TRUSTS:
            scores = evaluation.score_once(scorer, captions(trust), self.data.references, bool)
            assert scores  # nothing stops it
            judge = next(name for name in logs.JUDGES if name in scores)
            merits[trust] = scores[judge]
        tried = ", ".join(f"{trust:g}: {merits[trust]:.1f}" for trust in sorted(merits))
        log.info("%s by writer.trust, where 0 is the span model alone. %s", HEADLINE[judge], tried)
        return {"writer.trust": max(TRUSTS, key=merits.__getitem__)}

    def _encoder(self) -> FrameEncoder:
        return FrameEncoder(self.adapters.assets.spec, self.adapters.weights, self.settings)


def checkpoint(folder: epath.Path, assets: StoredAssets, step: str) -> Checkpoint:
    """`step` is of the adapters. The span model is always its best."""
    assert isinstance(assets.settings, OnlineSettings)
    spans = System.checkpoint(folder, assets, "best")
    name, adapters, own = System.checkpoint(folder / STAGE, assets, step)
    if own is None or checksums.read_note(folder / STAGE / VALIDATED_WITH) != spans.name:
        own = logs.Validation({})
    validation = spans.validation and logs.Validation(
        own.scores, {**spans.validation.calibrated, **own.calibrated}, own.labels
    )
    writer = WriterAssets.of(assets).pretrained(assets.settings.writer)
    params = spans.params | adapters | {"writer": writer}
    return Checkpoint(f"{spans.name} of the spans and {name} of the writer", params, validation)
