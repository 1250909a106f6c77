"""From the scores of a sweep's runs to each row's mean, interval and difference from the first."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from aiem_jax.metrics.intervals import Estimate, estimate, jackknife_weights
from aiem_jax.metrics.scores import Array
from aiem_jax.sweep.file import USUAL_COLUMNS, Row
from aiem_jax.sweep.folds import BY_GROUP
from aiem_jax.sweep.plan import Plan, Point
from aiem_jax.sweep.runs import BLIND, FINISHED, result_of, state
from aiem_jax.sweep.scoring import as_scores

Values = dict[str, Array]  # each score of one seed, under `jackknife_weights`


@dataclass(frozen=True)
class Result:
    point: Point
    stored: Mapping[str, Any]  # see `runs.result_of`

    @property
    def scores(self) -> Mapping[str, float]:
        """Empty until its run has finished."""
        return dict(self.stored.get("scores", {}).get(self.point.mode, {}))

    @property
    def state(self) -> str:
        return FINISHED if self.scores else state(self.point.run)


class Summary:
    """A seed counts once all of its folds have finished. All rows are judged on the same videos."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.rows = plan, plan.sweep.rows
        stored = {run: result_of(run) for run in plan.runs}
        self.results: dict[str, list[Result]] = {row.name: [] for row in self.rows}
        by_seed: dict[tuple[str, int], list[Result]] = defaultdict(list)
        for point in plan.points:
            self.results[point.row.name].append(result := Result(point, stored[point.run]))
            by_seed[point.row.name, point.repeat].append(result)
        seeds = {key: folds for key, folds in by_seed.items() if all(r.scores for r in folds)}
        self.counted = [result for folds in seeds.values() for result in folds]

        scored = [set(_by_video(folds)) for folds in seeds.values()]
        self.videos = sorted(set.intersection(*scored)) if scored else []
        self.left_out = sorted(set().union(*scored).difference(self.videos))
        self.groups = {k: v for r in self.counted for k, v in r.stored.get("groups", {}).items()}
        units = [(name in self.groups, self.groups.get(name, name)) for name in self.videos]
        self.by_groups = bool(self.groups) and len(set(units)) > 1
        self._weights = (
            jackknife_weights(units if self.by_groups else self.videos) if units else None
        )
        if self._weights is not None and plan.folds.kind == BY_GROUP:  # as papers average folds
            sizes = Counter(units)
            self._weights /= [sizes[unit] for unit in units]

        self._seeds: dict[str, dict[int, Values]] = {row.name: {} for row in self.rows}
        for (name, repeat), folds in seeds.items():
            self._seeds[name][repeat] = self._values(folds)
        first = [folds for (name, _), folds in seeds.items() if name == self.rows[0].name]
        self._blind = [self._values(folds, BLIND) for folds in first if self.videos]

        self.columns = dict(plan.sweep.columns)
        self.has_labels = any(result.stored.get("labels_repeat") for result in self.counted)
        if self.has_labels and self.columns == USUAL_COLUMNS:
            self.columns["frame_accuracy"] = "Frame accuracy"
        # Without Java there is neither SODA_c nor METEOR.
        measured = [m for m in self.columns if any(self.by_seed(row, m) for row in self.rows)]
        self.metrics = measured or list(self.columns)

    def _values(self, folds: Sequence[Result], mode: str = "") -> Values:
        if self.plan.sweep.measure:
            return {name: np.array([value]) for name, value in folds[0].scores.items()}
        if not self.videos:
            return {}
        averages = as_scores(_by_video(folds, mode), self.videos).averages(self._weights)
        return {name: values for name, values in averages.items() if not np.isnan(values[0])}

    def seeds(self, row: Row) -> int:
        return len(self._seeds[row.name])

    def by_seed(self, row: Row, metric: str) -> list[float]:
        return [float(values[0]) for values in self._of(row, metric).values()]

    def score(self, row: Row, metric: str) -> Estimate | None:
        values = list(self._of(row, metric).values())
        return estimate(np.stack(values)) if values else None

    def difference(self, row: Row, metric: str) -> Estimate | None:
        """From the first row, on the same videos, and with the seeds that both have finished."""
        ours, first = self._of(row, metric), self._of(self.rows[0], metric)
        gaps = [ours[repeat] - first[repeat] for repeat in ours if repeat in first]
        return estimate(np.stack(gaps)) if gaps and row is not self.rows[0] else None

    def blind(self, metric: str) -> float | None:
        """Of the baseline that never looks, made from the first row's training videos."""
        values = [float(own[metric][0]) for own in self._blind if metric in own]
        return statistics.fmean(values) if values else None

    def _of(self, row: Row, metric: str) -> dict[int, Array]:
        return {n: own[metric] for n, own in self._seeds[row.name].items() if metric in own}


def _by_video(folds: Sequence[Result], mode: str = "") -> dict[str, Any]:
    """Of all folds together. It is empty where the system scored itself."""
    parts = (own.stored.get("by_video", {}).get(mode or own.point.mode, {}) for own in folds)
    return {name: row for part in parts for name, row in part.items()}
