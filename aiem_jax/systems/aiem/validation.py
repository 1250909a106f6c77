"""Validation in two steps, so that one search can be scored at many operating points."""

from collections.abc import Callable
from dataclasses import dataclass

from aiem_jax.decode.choosing import Segment, choose
from aiem_jax.metrics.scorer import Scorer
from aiem_jax.nn.layers import Params
from aiem_jax.settings import Decode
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

Searched = dict[str, list[Segment]]  # of this host's share of the videos


@dataclass(frozen=True)
class Validation:
    """All hosts must call each method. Both give None on all of them if `stop` cut it short."""

    prepared: Prepared
    scorer: Scorer
    stop: Callable[[], bool]

    def search(
        self, params: Params, retrieve: bool = True, floor: float | None = None
    ) -> Searched | None:
        """See `TrainedModel.search` for the `floor`."""
        prepared, assets = self.prepared, self.prepared.assets
        retrieves = retrieve and assets.settings.retrieval.chance > 0
        model = TrainedModel(assets, params, retrieves=retrieves)

        def stored(name: str) -> Encoded:
            entry = prepared.entries[name]
            return Encoded(prepared.tokens.footage(entry), entry.duration)

        names = sorted({name for videos in prepared.references for name in videos})
        work = in_batches(one_at_a_time(stored), lambda videos: model.search(videos, floor))
        searched, _, whole = share_out(names, work, self.stop)
        return searched if whole else None

    def score(self, searched: Searched, decode: Decode) -> dict[str, float] | None:
        predictions = merge_captions({name: choose(own, decode) for name, own in searched.items()})
        return score_once(self.scorer, predictions, self.prepared.references, self.stop)
