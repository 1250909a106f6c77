"""The job that the loop trains, whichever parts the captioner has."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from jax.sharding import Mesh

from aiem_jax.data.order import Positions
from aiem_jax.data.prepare import Gathered
from aiem_jax.decode.calibration import calibrate
from aiem_jax.decode.confidence import fit_scores
from aiem_jax.metrics.scorer import Scorer
from aiem_jax.nn.layers import Params
from aiem_jax.online.composition import Examples, Learner, Search
from aiem_jax.online.warm_start import WarmStart
from aiem_jax.platform import hosts
from aiem_jax.settings import Settings
from aiem_jax.systems import evaluation
from aiem_jax.systems.encoded import stored_video
from aiem_jax.train.logs import Validation, best_step
from aiem_jax.train.mesh import place
from aiem_jax.train.verdict import by_label

CALIBRATION_VIDEOS, CALIBRATION_FRAMES = 300, 20_000  # of each host, at most
Stop = Callable[[], bool]
# All hosts must call it. The last argument says whether phrases are retrieved.
Validate = Callable[[Params, Stop, bool], Validation | None]


@dataclass
class OnlineJob:
    learner: Learner
    examples: Examples
    validation: Validate | None = None
    start: WarmStart | None = None
    spare_bytes: int = 0  # of each device's memory, as the loop finds them

    def __post_init__(self) -> None:
        self.stage, self.validates = self.learner.stage, self.validation is not None
        self.settings = self.stage.settings
        self.objective = self.stage.objective(self.stage.runtime())

    def frozen(self, mesh: Mesh) -> Any:
        return place(*self.stage.arrange(self.learner.frozen(), mesh))

    def starting_params(self, fresh: Params) -> Params:
        fresh = self.learner.pretrained_params(fresh)
        return self.start.load(fresh, self.learner) if self.start else fresh

    def batches(self, positions: Positions) -> Iterator[Any]:
        return self.examples.batches(positions, self.spare_bytes)

    def flops(self, tokens: float) -> float:
        return self.stage.flops(tokens)

    def validate(self, params: Params, stop: Stop, retrieve: bool = True) -> Validation | None:
        assert self.validation is not None
        return self.validation(params, stop, retrieve and self.settings.retrieval.chance > 0)


def scan_validation_videos(
    search: Search, data: Gathered, stop: Stop, any_point: bool
) -> dict[str, Any] | None:
    """This host's share, from the store. None on every host if `stop` cut it short."""

    names = sorted({name for videos in data.references for name in videos})
    read = evaluation.one_at_a_time(lambda name: stored_video(data, name))
    work = evaluation.in_batches(read, lambda videos: search.scan(videos, any_point))
    scanned, _, whole = evaluation.share_out(names, work, stop)
    return scanned if whole else None


def best_of(validations: Sequence[Validation | None]) -> Validation | None:
    """Of several searches, judged as checkpoints are. None if any of them was cut short."""
    whole = [own for own in validations if own]
    if len(whole) < len(validations):
        return None
    rows = [{**own.scores, "step": number} for number, own in enumerate(whole)]
    return whole[best_step(rows, range(len(rows))) or 0]


def validate(
    search: Search, settings: Settings, data: Gathered, scorer: Scorer, stop: Stop
) -> Validation | None:
    """Sets the operating point, and scores the model at it."""
    if (scanned := scan_validation_videos(search, data, stop, any_point=True)) is None:
        return None
    frames = sum(data.tokens.images(data.entries[name]) for name in scanned)
    some = sorted(scanned)[
        :: 1 + max(len(scanned) // CALIBRATION_VIDEOS, frames // CALIBRATION_FRAMES)
    ]

    def times_at(tried: Settings) -> dict[str, Any]:
        return {name: search.times(scanned[name], tried.decode) for name in some}

    point = calibrate(settings, search.operating_points, times_at, data.references, search.timing)
    described = search.events(scanned.items(), settings.fit(point).decode)
    events = dict(itertools.takewhile(lambda _: not stop(), described))
    if not all(hosts.gather(len(events) == len(scanned))):
        return None
    predictions = evaluation.merge_captions(events)
    if (scores := evaluation.score_once(scorer, predictions, data.references, stop)) is None:
        return None
    point |= fit_scores(settings, predictions, data.references)
    return Validation(scores, point, by_label(predictions, data.references))
