"""Training a span model, as a job for the loop."""

import dataclasses
import functools
from collections.abc import Callable, Iterator

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from aiem_jax.data.order import Positions
from aiem_jax.data.prepare import Gathered
from aiem_jax.decode.calibration import calibrate
from aiem_jax.metrics.scorer import Scorer
from aiem_jax.nn.layers import Params
from aiem_jax.platform import hosts
from aiem_jax.settings import Settings
from aiem_jax.systems import evaluation
from aiem_jax.systems.encoded import Encoded
from aiem_jax.systems.spans.examples import Examples
from aiem_jax.systems.spans.objective import Batch, Frozen, SpansObjective
from aiem_jax.systems.spans.prepare import Prepared
from aiem_jax.systems.spans.trained import SpanModel
from aiem_jax.systems.spans.warm_start import WarmStart
from aiem_jax.systems.text_decoder import with_pretrained_decoder
from aiem_jax.train.logs import Validation
from aiem_jax.train.mesh import place

OPERATING_POINTS = {
    "decode.silence": (0.2, 0.3, 0.4, 0.45, 0.5, 0.55, 0.6, 0.66, 0.72, 0.78, 0.85, 0.92),
    "decode.nms": (0.15, 0.4, 0.65),
}
CALIBRATION_FRAMES = 20_000


def from_store(data: Gathered, name: str) -> Encoded:
    return Encoded(data.tokens.visual_tokens(data.entries[name]), data.entries[name].duration)


class SpansJob:
    def __init__(self, prepared: Prepared, scorer: Scorer, start: WarmStart | None) -> None:
        self.prepared, self.scorer, self.start = prepared, scorer, start
        self.assets = assets = prepared.assets
        self.settings, self.validates = assets.settings, bool(prepared.data.references)
        self.topics = assets.retrieval.topics if assets.retrieval else None
        widths = (
            assets.projection.basis.shape[1],
            self.topics.meanings.shape[1] if self.topics else 0,
        )
        self.objective = SpansObjective(
            assets.finder(), assets.writer(), *widths, assets.meaning_width
        )

    def frozen(self, mesh: Mesh) -> Frozen:
        frozen = Frozen(self.assets.projection, self.topics)
        return place(frozen, jax.tree.map(lambda _: NamedSharding(mesh, PartitionSpec()), frozen))

    def starting_params(self, fresh: Params) -> Params:
        fresh = with_pretrained_decoder(fresh, self.settings, self.assets.decoder)
        return self.start.load(fresh, self.assets) if self.start else fresh

    def batches(self, positions: Positions) -> Iterator[Batch]:
        return Examples(self.prepared).batches(positions)

    def flops(self, tokens: float) -> float:
        return 0.0

    def validate(
        self, params: Params, stop: Callable[[], bool], retrieve: bool = True
    ) -> Validation | None:
        data = self.prepared.data
        names = sorted({name for videos in data.references for name in videos})
        stored = functools.partial(from_store, data)
        frames = (
            sum(data.entries[name].duration for name in names) / self.settings.time.frame_seconds
        )
        some = [
            (n, stored(n)) for n in hosts.share(names[:: 1 + int(frames // CALIBRATION_FRAMES)])
        ]
        model = SpanModel(self.assets, params, retrieves=False)
        scored = list(zip(some, model.scores(some), strict=True))

        def spans_at(settings: Settings) -> dict[str, np.ndarray]:
            found = {}
            for (name, encoded), scores in scored:
                chosen = model.chooser(settings.decode).add(scores)
                count = len(encoded.visual_tokens.pooled)
                found[name] = model.seconds(chosen, count, encoded.duration)
            return found

        point = calibrate(self.settings, OPERATING_POINTS, spans_at, data.references)
        assets = dataclasses.replace(self.assets, settings=self.settings.fit(point))
        model = SpanModel(assets, params, retrieves=retrieve and self.settings.retrieval.chance > 0)
        work = evaluation.in_batches(evaluation.one_at_a_time(stored), model.caption_encoded)
        done, _, whole = evaluation.share_out(names, work, stop)
        if not whole:
            return None
        predictions = evaluation.merge_captions(done)
        scores = evaluation.score_once(self.scorer, predictions, data.references, stop)
        return None if scores is None else Validation(scores, point)
