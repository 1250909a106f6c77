"""Validation in two steps, so that one search can be scored at many operating points."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from aiem_jax.decode.calibration import calibrate
from aiem_jax.decode.choosing import LEAST_EVIDENCE, Segment, choose, floor
from aiem_jax.events import spans_of
from aiem_jax.metrics.scorer import Scorer
from aiem_jax.nn.layers import Params
from aiem_jax.settings import Decode, Settings
from aiem_jax.systems.aiem.prepare import Prepared
from aiem_jax.systems.aiem.trained import TrainedModel
from aiem_jax.systems.encoded import Encoded
from aiem_jax.systems.evaluation import (
    in_batches,
    merge_captions,
    one_at_a_time,
    score_once,
    share_out,
)
from aiem_jax.train import logs

Searched = dict[str, list[Segment]]  # of this host's share of the videos
SILENCES = (0.0, 0.2, 0.35, 0.5, 0.6, 0.7, 0.8, 0.9)
OPERATING_POINTS: dict[str, tuple[float, ...]] = {
    "decode.silence": SILENCES,
    "decode.start_quantile": (1.0, 0.5, 0.3, 0.15),
    "decode.accumulate": (False, True),
    "decode.pool_beams": (False, True),
    "decode.nms": (0.4, 0.1, 0.7),
}
CALIBRATION_VIDEOS = 100  # of each host


@dataclass(frozen=True)
class Validation:
    """All hosts must call each method. Each gives None on all of them if `stop` cut it short."""

    prepared: Prepared
    scorer: Scorer
    stop: Callable[[], bool]

    def run(self, params: Params, retrieve: bool = True) -> logs.Validation | None:
        """Sets the operating point, and scores the model at it."""
        settings = self.prepared.assets.settings
        choices = dict(OPERATING_POINTS)
        if not (settings.decode.pool_beams or settings.decode.length_penalty):
            choices["decode.pool_beams"] = (False,)  # the search then finishes only the best beam
        searched = self.search(params, retrieve, min(LEAST_EVIDENCE, floor(settings.decode)))
        if searched is None:
            return None

        def spans_at(tried: Settings) -> dict[str, np.ndarray]:
            return {name: spans_of(choose(own, tried.decode)) for name, own in some.items()}

        some = dict(itertools.islice(searched.items(), CALIBRATION_VIDEOS))
        point = calibrate(settings, choices, spans_at, self.prepared.references)
        scores = self.score(searched, settings.fit(point).decode)
        return None if scores is None else logs.Validation(scores, point)

    def search(
        self, params: Params, retrieve: bool = True, least: float | None = None
    ) -> Searched | None:
        """See `TrainedModel.search` for `least`, its floor."""
        prepared, assets = self.prepared, self.prepared.assets
        retrieves = retrieve and assets.settings.retrieval.chance > 0
        model = TrainedModel(assets, params, retrieves=retrieves)

        def stored(name: str) -> Encoded:
            entry = prepared.entries[name]
            return Encoded(prepared.tokens.visual_tokens(entry), entry.duration)

        names = sorted({name for videos in prepared.references for name in videos})
        work = in_batches(one_at_a_time(stored), lambda videos: model.search(videos, least))
        searched, _, whole = share_out(names, work, self.stop)
        return searched if whole else None

    def score(self, searched: Searched, decode: Decode) -> dict[str, float] | None:
        predictions = merge_captions({name: choose(own, decode) for name, own in searched.items()})
        return score_once(self.scorer, predictions, self.prepared.references, self.stop)
