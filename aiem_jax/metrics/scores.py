"""Per-video measures, their averages, and how they are shown."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiem_jax.metrics.protocols import PROTOCOLS, THRESHOLDS
from aiem_jax.metrics.videos import note

Array = NDArray[np.float64]

HEADLINE = {
    "soda_c": "SODA_c",
    "cider": "CIDEr",
    "meteor": "METEOR",
    "bleu4": "BLEU-4",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
}
DIVERSITY = {"self_bleu": "Self-BLEU", "re": "RE"}
LABELS = HEADLINE | DIVERSITY
_DELAYS = "Events came {delay:.1f} s after their end on average, and at most {longest_delay:.1f} s."
BY_THRESHOLD = ("cider", "meteor", "bleu4", "precision", "recall")


@dataclass(frozen=True, eq=False, repr=False)
class Scores:
    """Every figure but the delays is x100. SODA_c and METEOR are absent without Java."""

    protocol: str
    ids: Sequence[str]
    # [videos, columns]. A column is a threshold, or a reference set for SODA_c; diversity has one.
    # NaN marks a video that does not count.
    measures: Mapping[str, Array]
    counts: Mapping[str, int]  # of videos: scored, missing, empty and unknown
    notes: Sequence[str]

    def __repr__(self) -> str:
        return f"Scores({self.protocol}, {self.overall})"

    def with_skipped(self, ids: Sequence[str]) -> "Scores":
        """Also counts annotated videos that could not be read, and so are in no average."""
        counts = {"missing": self.counts["missing"] + len(ids), "skipped": len(ids)}
        notes = [note("Missing or unreadable, and in no score", ids)] if ids else []
        return replace(self, counts={**self.counts, **counts}, notes=[*self.notes, *notes])

    @cached_property
    def overall(self) -> dict[str, float]:
        return _row(self.averages(), 0, HEADLINE)

    @cached_property
    def diversity(self) -> dict[str, float]:
        """Self-BLEU, if any video has two sentences, and RE, if any has one."""
        return _row(self.averages(), 0, DIVERSITY)

    @cached_property
    def delays(self) -> dict[str, float]:
        """The mean and the longest time from an event's end until it was given out, in seconds.

        It is empty unless the predictions have `Event.given_at`.
        """
        if "delay" not in self.measures:
            return {}
        mean, longest = self.averages()["delay"][0], np.nanmax(self.measures["longest_delay"])
        return {"delay": float(mean), "longest_delay": float(longest)}

    @cached_property
    def per_threshold(self) -> dict[float, dict[str, float]]:
        names = [name for name in BY_THRESHOLD if name in self.measures]
        return {
            threshold: _row(self._averages({n: self.measures[n][:, [column]] for n in names}), 0)
            for column, threshold in enumerate(THRESHOLDS)
        }

    @cached_property
    def per_video(self) -> dict[str, dict[str, float]]:
        values = {name: _mean_of_counted(measure) for name, measure in self.measures.items()}
        values["f1"] = _harmonic(values["precision"], values["recall"])
        return {id: _row(values, row) for row, id in enumerate(self.ids)}

    def averages(self, weights: Array | None = None) -> dict[str, Array]:
        """Each score [draws], when the videos count `weights` [draws, videos] times."""
        return self._averages(self.measures, weights)

    def _averages(
        self, measures: Mapping[str, Array], weights: Array | None = None
    ) -> dict[str, Array]:
        if weights is None:
            weights = np.ones((1, len(self.ids)))
        means = {name: _mean(measure, weights) for name, measure in measures.items()}
        if PROTOCOLS[self.protocol].f1_per_video:
            f1 = _harmonic(measures["precision"].mean(1), measures["recall"].mean(1))
            return means | {"f1": _mean(f1[:, None], weights)}
        return means | {"f1": _harmonic(means["precision"], means["recall"])}

    def to_json(self, per_video: bool = True) -> dict[str, Any]:
        return {
            **self.overall,
            **self.diversity,
            **self.delays,
            "protocol": self.protocol,
            "videos": dict(self.counts),
            "notes": list(self.notes),
            "per_threshold": {str(key): row for key, row in self.per_threshold.items()},
            **({"per_video": self.per_video} if per_video else {}),
        }

    def to_text(self, per_video: bool = False) -> str:
        """A table. It leaves out `notes`, which are messages."""
        rows = [("overall", self.overall | self.diversity)]
        rows += [(f"tIoU {threshold}", row) for threshold, row in self.per_threshold.items()]
        rows += self.per_video.items() if per_video else []
        names = list(rows[0][1])
        cells = [
            [label, *(f"{row[name]:.2f}" if name in row else "" for name in names)]
            for label, row in rows
        ]
        text = f"{self.heading()}\n\n" + table([["", *(LABELS[n] for n in names)], *cells])
        return text + ("\n\n" + _DELAYS.format(**self.delays) if self.delays else "")

    def heading(self) -> str:
        videos = f"{len(self.ids):,} video{'s' * (len(self.ids) != 1)}"
        return f"Protocol {self.protocol} ({PROTOCOLS[self.protocol].summary}); {videos}; x100"


def table(rows: Sequence[Sequence[str]], left: Container[int] = (0,)) -> str:
    """The columns in `left` hold text, and the others figures, which go to the right."""
    shown = [[cell if cell.isprintable() else ascii(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]

    def padded(column: int, cell: str) -> str:
        return cell.ljust(widths[column]) if column in left else cell.rjust(widths[column])

    return "\n".join("  ".join(map(padded, range(len(row)), row)).rstrip() for row in shown)


def _row(
    values: Mapping[str, Array], row: int, names: Mapping[str, str] = LABELS
) -> dict[str, float]:
    present = (name for name in names if name in values and not np.isnan(values[name][row]))
    return {name: float(values[name][row]) for name in present}


def _ratio(top: Array, bottom: Array, otherwise: float) -> Array:
    return np.divide(top, bottom, out=np.full(top.shape, otherwise), where=bottom > 0)


def _harmonic(precision: Array, recall: Array) -> Array:
    return _ratio(2 * precision * recall, precision + recall, 0.0)


def _mean_of_counted(values: Array) -> Array:
    """Over columns. Sorting makes even the last digit independent of their order."""
    return _ratio(np.nansum(np.sort(values, axis=1), axis=1), (~np.isnan(values)).sum(1), np.nan)


def _mean(measure: Array, weights: Array) -> Array:
    """Over videos, then over columns."""
    columns = [
        _ratio(weights @ np.nan_to_num(column), weights @ ~np.isnan(column), np.nan)
        for column in np.ascontiguousarray(measure.T)
    ]
    return _mean_of_counted(np.stack(columns, axis=1))
