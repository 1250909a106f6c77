"""Scores for a closed list of labels, as in action segmentation. Times are exact, not sampled.

Labels are compared without regard to case, spaces and a final full stop.

- `frame_accuracy` is each video's share of labelled moments that are named rightly, averaged over
  videos. A moment with no event is wrong. Where predictions overlap, the one with the highest
  `score` names the moment.
- `edit` is 100 minus the edit distance between the two orders of labels, as a share of the longer
  order.
- `by_label` gives each label's `events`, `predictions`, `precision` and `recall`. These pair events
  of that label one to one, above a tIoU of 0.3. `frame_precision` and `frame_recall` count seconds
  instead. `confused_with` gives the seconds that got each other label, with `""` for none.

Predictions in a video where nothing happens count against their label's precision.
"""

import itertools
import statistics
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.metrics.edit_distance import edit_distance
from aiem_jax.metrics.matching import FOUND_ABOVE, overlaps, partners
from aiem_jax.metrics.scores import table
from aiem_jax.metrics.videos import Captions, line_up

NOTHING = ""  # the label of a moment with no event
CONFUSIONS_SHOWN = 5
_MOST_WORK = 5_000_000  # events times the stretches that each covers, in one video
_SHARES = {
    "precision": "Precision",
    "recall": "Recall",
    "frame_precision": "Frame precision",
    "frame_recall": "Frame recall",
}


class LabelScores(NamedTuple):
    """Scores are x100."""

    frame_accuracy: float
    edit: float
    by_label: Mapping[str, Mapping[str, Any]]  # the commonest label first; see `_Tally.row`

    @property
    def never_found(self) -> list[str]:
        return [name for name, row in self.by_label.items() if row["events"] and not row["recall"]]

    def to_json(self) -> dict[str, Any]:
        return self._asdict()

    def to_text(self) -> str:
        rows = [["Label", "Events", "Predicted", *_SHARES.values()]]
        confusions = []
        for name, row in self.by_label.items():
            shares = (f"{row[share]:.1f}" for share in _SHARES)
            rows.append([name, f"{row['events']:,}", f"{row['predictions']:,}", *shares])
            confusions += [(seconds, name, said) for said, seconds in row["confused_with"].items()]
        parts = [
            f"Frame accuracy {self.frame_accuracy:.2f}, edit score {self.edit:.2f}",
            table(rows),
        ]
        commonest = sorted(confusions, key=lambda confusion: -confusion[0])[:CONFUSIONS_SHOWN]
        lines = [[f"{true} -> {said or '(no event)'}", f"{s:,.1f}"] for s, true, said in commonest]
        if lines:
            parts.append(table([["Commonest confusions (true -> predicted)", "Seconds"], *lines]))
        return "\n\n".join(parts)


@dataclass
class _Tally:
    """Of one label, over all videos and reference sets."""

    events: int = 0
    predictions: int = 0
    found: int = 0
    true_seconds: float = 0.0
    predicted_seconds: float = 0.0
    right_seconds: float = 0.0
    confused_with: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # seconds

    def row(self, names: Mapping[str, str]) -> dict[str, Any]:
        confusions = sorted(self.confused_with.items(), key=lambda item: -item[1])
        return {
            "events": self.events,
            "predictions": self.predictions,
            "precision": _percent(self.found, self.predictions),
            "recall": _percent(self.found, self.events),
            "frame_precision": _percent(self.right_seconds, self.predicted_seconds),
            "frame_recall": _percent(self.right_seconds, self.true_seconds),
            "confused_with": {names[said]: seconds for said, seconds in confusions},
        }


class _Stretch(NamedTuple):
    """A time in which no event starts or ends. Each side's labels come with the surest first."""

    seconds: float
    true: list[str]
    predicted: list[str]


def label_of(sentence: str) -> str:
    """Sentences that differ only in case, spaces or a final full stop are one label."""
    return "".join(unicodedata.normalize("NFKC", sentence).casefold().split()).rstrip(".。")


def labels_repeat(predictions: Captions, references: Sequence[Captions]) -> bool:
    """True if most reference events have a label that comes again, on either side."""
    true = [label_of(e.sentence) for videos in references for e in _events_of(videos)]
    counts = Counter([*true, *(label_of(event.sentence) for event in _events_of(predictions))])
    return 2 * sum(counts[label] > 1 for label in true) > len(true)


def label_scores(predictions: Captions, references: Sequence[Captions]) -> LabelScores:
    """Takes what `Scorer.score` takes. Where nothing happens in a video, predictions are false."""
    lineup = line_up(predictions, references)
    tallies: dict[str, _Tally] = defaultdict(_Tally)
    accuracies, edits = [], []
    for video in [*lineup.videos, *lineup.uneventful]:
        predicted, measured = _labelled(video.predictions or ()), []
        for events in [own for own in video.references if own] or [[]]:
            true = _labelled(events)
            _count_events(predicted, true, video.id, tallies)
            stretches = list(_stretches(predicted, true))
            _count_seconds(stretches, tallies)
            if any(stretch.true for stretch in stretches):
                measured.append((_frame_accuracy(stretches), _edit_score(stretches)))
        if measured:
            accuracies.append(statistics.fmean(accuracy for accuracy, _ in measured))
            edits.append(statistics.fmean(edit for _, edit in measured))
    names = {NOTHING: NOTHING}
    for videos in [*references, predictions]:
        for event in _events_of(videos):
            names.setdefault(label_of(event.sentence), event.sentence.strip())
    order = sorted(tallies, key=lambda label: (-tallies[label].events, label))
    return LabelScores(
        statistics.fmean(accuracies or [0]),
        statistics.fmean(edits or [0]),
        {names[label]: tallies[label].row(names) for label in order},
    )


def _events_of(videos: Captions) -> Iterable[Event]:
    return itertools.chain.from_iterable(videos.values())


def _labelled(events: Sequence[Event]) -> list[Event]:
    labelled = (replace(event, sentence=label_of(event.sentence)) for event in events)
    return [event for event in labelled if event.sentence != NOTHING]


def _count_events(
    predicted: list[Event], true: list[Event], video: str, tallies: Mapping[str, _Tally]
) -> None:
    for event in true:
        tallies[event.sentence].events += 1
    for event in predicted:
        tallies[event.sentence].predictions += 1
    found = overlaps(predicted, true, video)
    alike = [
        (r, p, tiou) for r, p, tiou in found.cells if true[r].sentence == predicted[p].sentence
    ]
    for reference in partners(replace(found, cells=alike), FOUND_ABOVE):
        tallies[true[reference].sentence].found += 1


def _count_seconds(stretches: list[_Stretch], tallies: Mapping[str, _Tally]) -> None:
    for seconds, true, predicted in stretches:
        for label in predicted:
            tallies[label].predicted_seconds += seconds
        for label in true:
            tally = tallies[label]
            tally.true_seconds += seconds
            if label in predicted:
                tally.right_seconds += seconds
            else:
                wrong = next((said for said in predicted if said not in true), NOTHING)
                tally.confused_with[wrong] += seconds


def _stretches(predicted: list[Event], true: list[Event]) -> Iterator[_Stretch]:
    edges = sorted({edge for event in [*predicted, *true] for edge in (event.start, event.end)})
    sides = _labels_at(edges, true), _labels_at(edges, predicted)
    for (start, end), *labels in zip(itertools.pairwise(edges), *sides, strict=False):
        if end - start > 1e-6:  # rounding leaves shorter gaps between events that touch
            yield _Stretch(end - start, *labels)


def _labels_at(times: list[float], events: list[Event]) -> Iterator[list[str]]:
    """The labels just after each of these rising times: by score, then the latest start first."""
    waiting = sorted(events, key=lambda event: -event.start)
    active: list[Event] = []
    work = 0
    for time in times:
        while waiting and waiting[-1].start <= time:
            active.append(waiting.pop())
        active = [event for event in active if event.end > time]
        if (work := work + len(active)) > _MOST_WORK:
            raise AiemError("too many of a video's events overlap each other to be scored by label")
        active.sort(key=lambda event: (-event.score, -event.start, event.end, event.sentence))
        yield list(dict.fromkeys(event.sentence for event in active))


def _frame_accuracy(stretches: list[_Stretch]) -> float:
    """Only the surest prediction names a moment, so saying every label at once gains nothing."""
    labelled = [stretch for stretch in stretches if stretch.true]
    right = sum(own.seconds for own in labelled if own.predicted and own.predicted[0] in own.true)
    return _percent(right, sum(stretch.seconds for stretch in labelled))


def _edit_score(stretches: list[_Stretch]) -> float:
    """Compares the order of the segments, whatever their lengths (Lea et al., 2016)."""
    true = _segments(stretch.true for stretch in stretches)
    predicted = _segments(stretch.predicted for stretch in stretches)
    return 100 - _percent(edit_distance(true, predicted), max(len(true), len(predicted)))


def _segments(moments: Iterable[list[str]]) -> list[str]:
    runs = itertools.groupby(labels[0] if labels else NOTHING for labels in moments)
    return [label for label, _ in runs if label != NOTHING]


def _percent(part: float, whole: float) -> float:
    return 100 * part / whole if whole else 0.0
