"""Two systems on the same videos, with a paired bootstrap interval for each difference."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from aiem_jax.errors import AiemError
from aiem_jax.metrics.scores import LABELS, Scores, table

DRAWS = 10_000
CONFIDENCE = 0.95
_DRAWS_AT_ONCE = 100


@dataclass(frozen=True)
class Difference:
    """The first system minus the second, and the interval around that."""

    difference: float
    low: float
    high: float


@dataclass(frozen=True)
class Comparison:
    first: Scores
    second: Scores
    differences: dict[str, Difference]

    def to_json(self, per_video: bool = True) -> dict[str, Any]:
        """The first system's JSON, with the rest under "compare"."""
        return self.first.to_json(per_video) | {
            "compare": {
                "differences": {name: asdict(gap) for name, gap in self.differences.items()},
                "confidence": CONFIDENCE,
                "draws": DRAWS,
                "other": self.second.to_json(per_video),
            }
        }

    def to_text(self) -> str:
        first, second = (scores.overall | scores.diversity for scores in (self.first, self.second))
        rows = [["", "A", "B", "A - B", f"{CONFIDENCE:.0%} interval", ""]]
        for name, gap in self.differences.items():
            figures = f"{first[name]:.2f}", f"{second[name]:.2f}", f"{gap.difference:+.2f}"
            interval = f"[{gap.low:+.2f}, {gap.high:+.2f}]"
            # As printed, since BLEU's smoothing leaves two systems with no match 1e-9 apart.
            differs = round(gap.low, 2) > 0 or round(gap.high, 2) < 0
            rows.append([LABELS[name], *figures, interval, "*" * differs])
        key = f"* The interval excludes 0 (paired bootstrap over videos, {DRAWS:,} draws)."
        return f"{self.first.heading()}\n\n{table(rows)}\n\n{key}"


def compare(first: Scores, second: Scores, seed: int = 0) -> Comparison:
    """Percentile intervals, from drawing the same videos with replacement for both systems."""
    if (first.protocol, first.ids) != (second.protocol, second.ids):
        raise AiemError("only scores with the same protocol and references can be compared")
    ours, theirs = (scores.overall | scores.diversity for scores in (first, second))
    gaps: dict[str, list[float]] = {name: [] for name in ours if name in theirs}
    random, videos = np.random.default_rng(seed), len(first.ids)
    for _ in range(DRAWS // _DRAWS_AT_ONCE):
        draws = random.integers(videos, size=(_DRAWS_AT_ONCE, videos))
        weights = np.array([np.bincount(draw, minlength=videos) for draw in draws], np.float64)
        a, b = first.averages(weights), second.averages(weights)
        for name, values in gaps.items():
            values.extend(a[name] - b[name])
    tails = (1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2
    differences = {
        name: Difference(ours[name] - theirs[name], *np.nanquantile(values, tails).tolist())
        for name, values in gaps.items()
    }
    return Comparison(first, second, differences)
