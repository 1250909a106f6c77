"""Fine-tuning the writer, as a job for the loop."""

import functools
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence

import jax
import numpy as np
from jax.sharding import Mesh

from aiem_jax.backbones import pretrained
from aiem_jax.backbones.smolvlm import Chat
from aiem_jax.data.order import Positions
from aiem_jax.data.prepare import Gathered
from aiem_jax.events import Event
from aiem_jax.media.grids import chunks
from aiem_jax.metrics.scorer import Scorer
from aiem_jax.metrics.scores import HEADLINE
from aiem_jax.nn.layers import Params
from aiem_jax.nn.vision_language import Decoder
from aiem_jax.platform import hosts
from aiem_jax.systems import evaluation, registry, warm_start
from aiem_jax.systems.spans.job import from_store
from aiem_jax.systems.spans.trained import VIDEOS_AT_ONCE, SpanModel
from aiem_jax.systems.spans.wording import Span
from aiem_jax.systems.spans_vlm.assets import WriterAssets, writer_runtime
from aiem_jax.systems.spans_vlm.examples import Examples
from aiem_jax.systems.spans_vlm.image_tokens import FrameEncoder, FrameStore
from aiem_jax.systems.spans_vlm.objective import AdapterObjective, Batch
from aiem_jax.systems.spans_vlm.settings import SpansVlmSettings
from aiem_jax.systems.spans_vlm.trained import SpansVlmModel
from aiem_jax.systems.spans_vlm.wording import SpanWriter
from aiem_jax.train.logs import JUDGES, Validation
from aiem_jax.train.mesh import place, shardings

TRUSTS = (0.7, 0.85, 0.5, 1.0, 0.3, 0.0)  # ties go to the first
log = logging.getLogger(__name__)


class AdapterJob:
    spans: SpanModel  # finds the validation videos' events; it is set once it has been trained

    def __init__(self, settings: SpansVlmSettings, data: Gathered, scorer: Scorer) -> None:
        self.settings, self.data, self.scorer = settings.for_adapters(), data, scorer
        own, self.validates = settings.writer, bool(data.references)
        spec = pretrained.writer_spec(own.name)
        chat = Chat.load(own.name, spec)
        self.examples = Examples(settings, data, chat)
        self.assets = WriterAssets(spec, chat, pretrained.identity(own.name), self.examples.length)
        self.store = FrameStore(data, self.assets)
        decoder = Decoder(spec, writer_runtime(settings.compute))
        prompt = tuple(chat.prompt(own.question, own.frames))
        self.objective = AdapterObjective(decoder, prompt, chat.end, own.rank)
        self.read = self.store.read

    @functools.cached_property
    def weights(self) -> Params:
        return self.assets.pretrained(self.settings.writer.name)

    def encoder(self) -> FrameEncoder:
        return FrameEncoder(self.assets.spec, self.weights, self.settings)

    def store_training_frames(self) -> None:
        self.store.fill(self.examples.wanted, self.encoder)

    def use_blank_frames(self) -> None:
        self.read = lambda *_: np.zeros(self.store.shape, np.float16)

    def frozen(self, mesh: Mesh) -> Params:
        return place(self.weights["decoder"], shardings(self.objective.abstract_frozen, mesh))

    def starting_params(self, fresh: Params) -> Params:
        """Those of `start.model`, if it has adapters of this writer and rank."""
        start = self.settings.start
        if not start.model or start.parts != "all":
            return fresh
        stored, params, _ = registry.load_export(warm_start.exported(start.model))
        saved = {"adapters": params.get("adapters")}
        if (
            jax.tree.map(np.shape, saved) != jax.tree.map(np.shape, fresh)
            or WriterAssets.of(stored).identity != self.assets.identity
        ):
            log.info("The adapters are new: %s has none of this writer and rank", start.model)
            return fresh
        log.info("The adapters start from those of %s", start.model)
        return place(jax.tree.map(np.asarray, saved), jax.tree.map(lambda a: a.sharding, fresh))

    def batches(self, positions: Positions) -> Iterator[Batch]:
        return self.examples.batches(positions, self.read)

    def flops(self, tokens: float) -> float:
        return 0.0

    def validate(self, params: Params, stop: Callable[[], bool]) -> Validation | None:
        """Each span is worded once. Choosing `writer.trust` only counts the votes again."""
        references = self.data.references
        names = sorted({name for videos in references for name in videos})
        writer = SpanWriter(self.assets, self.settings, self.weights["decoder"], params["adapters"])
        model = SpansVlmModel(self.spans, self.encoder(), writer)
        spans: dict[str, list[Span]] = {}
        for group in chunks(hosts.share(names), VIDEOS_AT_ONCE):
            spans |= model.spans_of([(name, from_store(self.data, name)) for name in group])
        self.store.fill(hosts.merge(model.wanted(spans)), self.encoder, stop)
        if any(hosts.gather(stop())):
            return None
        drafts, _, whole = evaluation.share_out(
            names, lambda _: model.drafts(spans, self.store.read), stop
        )
        if not whole:
            return None

        def captions(trust: float) -> dict[str, list[Event]]:
            mine = {name: [model.event(one, trust) for one in own] for name, own in drafts.items()}
            return evaluation.merge_captions(mine)

        point = {} if "writer.trust" in self.settings.explicit else self._calibrated(captions)
        predictions = captions(self.settings.fit(point).writer.trust)
        scores = evaluation.score_once(self.scorer, predictions, references, stop)
        return None if scores is None else Validation(scores, point)

    def _calibrated(
        self, captions: Callable[[float], Mapping[str, Sequence[Event]]]
    ) -> dict[str, float]:
        """By CIDEr or else BLEU-4, which need no Java."""
        scorer, merits = Scorer(meteor=False), {}
        for trust in TRUSTS:
            scores = evaluation.score_once(scorer, captions(trust), self.data.references, bool)
            assert scores  # nothing stops it
            judge = next(name for name in JUDGES if name in scores)
            merits[trust] = scores[judge]
        tried = ", ".join(f"{trust:g}: {merits[trust]:.1f}" for trust in sorted(merits))
        log.info("%s by writer.trust, where 0 is the span model alone. %s", HEADLINE[judge], tried)
        return {"writer.trust": max(TRUSTS, key=merits.__getitem__)}
