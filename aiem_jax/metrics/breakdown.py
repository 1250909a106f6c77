"""Where the points go: what the sentences cost, what the spans cost, and how the spans are off.

`true_spans` is the score with perfect timing, where each true event takes the sentence that
overlaps it best. `true_sentences` is the score with perfect wording.

The breakdown also pairs predictions with true events above a tIoU of 0.3. It counts the events that
are `missed`, `doubled` or `unmatched`. A start or an end is early or late if it is off by over a
tenth of the event. In JSON, `breakdown` holds both scorings, the faults as `counts` and `shares`,
and the `median_error` in seconds.
"""

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from aiem_jax.events import Event
from aiem_jax.metrics.matching import FOUND_ABOVE, Overlaps, overlaps, partners
from aiem_jax.metrics.scorer import Scorer
from aiem_jax.metrics.scores import LABELS, Scores, table
from aiem_jax.metrics.videos import Captions, Video, line_up

TOLERANCE = 0.1  # of the true event's length: about where the highest threshold is lost

_SCORES = ("soda_c", "cider", "meteor", "f1")
_EDGES = ("start", "end")
_FAULTS = {
    "missed": "Missed",
    "doubled": "Doubled",
    "early_start": "Starts early",
    "late_start": "Starts late",
    "early_end": "Ends early",
    "late_end": "Ends late",
    "unmatched": "Matches nothing",
}


@dataclass(frozen=True)
class Breakdown:
    true_spans: dict[str, float]  # scores x100, with the model's sentences
    true_sentences: dict[str, float]  # scores x100, with the model's spans
    true_events: int
    predictions: int
    counts: dict[str, int]  # "unmatched" counts predictions, and the other faults true events
    median_error: dict[str, float]  # of "start" and "end": seconds late. Empty if none was found.

    @property
    def shares(self) -> dict[str, float]:
        """The counts in percent."""
        return {fault: 100 * n / max(1, self._whole(fault)[0]) for fault, n in self.counts.items()}

    def to_json(self) -> dict[str, Any]:
        return {
            "true_spans": self.true_spans,
            "true_sentences": self.true_sentences,
            "true_events": self.true_events,
            "predictions": self.predictions,
            "counts": self.counts,
            "shares": self.shares,
            "median_error": self.median_error,
        }

    def to_text(self, scores: Scores) -> str:
        """`scores` are those of the same predictions, unchanged."""
        names = list(self.true_spans)
        systems = {
            "As predicted": scores.overall,
            "True spans, model's sentences": self.true_spans,
            "Model's spans, true sentences": self.true_sentences,
        }
        rows = [[label, *(f"{row[name]:.2f}" for name in names)] for label, row in systems.items()]
        faults = [[_FAULTS[f], f"{n:,}", f"{self.shares[f]:.1f}%"] for f, n in self.counts.items()]
        lines = [
            "{} of {:,} {}".format(line, *self._whole(fault))
            for line, fault in zip(table(faults).splitlines(), self.counts, strict=True)
        ]
        if self.median_error:
            errors = (f"{edge}s {seconds:+.2f} s" for edge, seconds in self.median_error.items())
            lines.append(f"Median error: {', '.join(errors)} (+ is late)")
        heading = ["Where the points go", *(LABELS[name] for name in names)]
        return table([heading, *rows]) + "\n\n" + "\n".join(lines)

    def _whole(self, fault: str) -> tuple[int, str]:
        if fault == "unmatched":
            return self.predictions, "predictions"
        return self.true_events, "true events"


def breakdown(
    scorer: Scorer, predictions: Captions, references: Sequence[Captions], protocol: str = "default"
) -> Breakdown:
    """Takes what `Scorer.score` takes.

    A video's truth is the reference set that its predictions fit best. Scores are against all sets.
    """
    videos = line_up(predictions, references).videos
    true_spans, true_sentences = {}, {}
    counts: Counter[str] = Counter()
    errors: dict[str, list[float]] = {edge: [] for edge in _EDGES}
    true_events = 0
    for video in videos:
        found = _best_fitting(video)
        if video.predictions is not None:
            true_spans[video.id], true_sentences[video.id] = _swap_sentences(found)
        true_events += len(found.references)
        pairs = partners(found, FOUND_ABOVE)
        counts.update(_faults(found, pairs))
        for reference, (prediction, _) in pairs.items():
            truth, guess = found.references[reference], found.predictions[prediction]
            for edge in _EDGES:
                error = getattr(guess, edge) - getattr(truth, edge)
                errors[edge].append(error)
                if abs(error) > TOLERANCE * (truth.end - truth.start):
                    counts[f"{'late' if error > 0 else 'early'}_{edge}"] += 1

    # As lined up, so that open ends stay where the model's own predictions closed them.
    sets = [{v.id: v.references[number] for v in videos} for number in range(len(references))]

    def scores_of(system: Captions) -> dict[str, float]:
        nothing: Captions = {video.id: () for video in videos}
        overall = scorer.score(system or nothing, sets, protocol).overall
        return {name: overall[name] for name in _SCORES if name in overall}

    return Breakdown(
        scores_of(true_spans),
        scores_of(true_sentences),
        true_events,
        sum(len(video.predictions or ()) for video in videos),
        {fault: counts[fault] for fault in _FAULTS},
        {edge: float(statistics.median(values)) for edge, values in errors.items() if values},
    )


def _best_fitting(video: Video) -> Overlaps:
    """The video's overlaps with one set. Ties go to the first, in `line_up`'s own order."""

    def fit(found: Overlaps) -> float:
        paired = sum(overlap for _, overlap in partners(found, FOUND_ABOVE).values())
        return paired / (len(found.predictions) + len(found.references))

    sets = (events for events in video.references if events)
    return max((overlaps(video.predictions or (), events, video.id) for events in sets), key=fit)


def _faults(found: Overlaps, pairs: dict[int, tuple[int, float]]) -> dict[str, int]:
    taken = {prediction for prediction, _ in pairs.values()}
    repeats: dict[int, int] = {}  # a prediction left over -> the reference that it says again
    for reference, prediction, overlap in found.best_first():
        if overlap > FOUND_ABOVE and prediction not in taken:
            repeats.setdefault(prediction, reference)
    return {
        "missed": len(found.references) - len(pairs),
        "doubled": len(set(repeats.values())),
        "unmatched": len(found.predictions) - len(taken) - len(repeats),
    }


def _swap_sentences(found: Overlaps) -> tuple[list[Event], list[Event]]:
    """The references, then the predictions, each with the sentence of what overlaps it best.

    Where nothing does, the model said nothing of a reference, and a prediction keeps its words.
    """
    said: dict[int, str] = {}
    true: dict[int, str] = {}
    for reference, prediction, _ in found.best_first():
        said.setdefault(reference, found.predictions[prediction].sentence)
        true.setdefault(prediction, found.references[reference].sentence)
    return (
        [replace(e, sentence=said.get(n, "")) for n, e in enumerate(found.references)],
        [replace(e, sentence=true.get(n, e.sentence)) for n, e in enumerate(found.predictions)],
    )
