"""Puts a run's validation beside the blind baseline's, and says if the model is no better."""

import json
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath

from aiem_jax.data.prepare import Gathered
from aiem_jax.data.splits import Item
from aiem_jax.errors import some_of
from aiem_jax.events import Event
from aiem_jax.metrics.blind import blind
from aiem_jax.metrics.labels import LabelScores, label_of, label_scores, labels_repeat
from aiem_jax.metrics.scorer import Scorer
from aiem_jax.metrics.scores import HEADLINE, table
from aiem_jax.metrics.videos import Captions
from aiem_jax.platform import own_folders
from aiem_jax.train.logs import Validation
from aiem_jax.train.workdir import SUMMARY

FEW_VIDEOS, FEW_EVENTS = 10, 50
MOST_LABELS = 500  # in a table that is stored with every validation
ADVICE = (
    "Check that the times and sentences belong to these videos (`aiem caption --references FILE "
    "-o page.html` shows them together). Then label more videos, train for more steps, or use "
    "features that show what the sentences are about."
)

log = logging.getLogger(__name__)


def warn_if_few(items: Sequence[Item]) -> None:
    videos, events = len({item.id for item in items}), sum(len(item.events) for item in items)
    if videos < FEW_VIDEOS or events < FEW_EVENTS:
        log.warning(
            "%d training videos with %d events are too few to learn much from. Label at least %d "
            "videos and %d events, with several of each thing that should be told apart.",
            *(videos, events, FEW_VIDEOS, FEW_EVENTS),
        )


def by_label(predictions: Captions, references: Sequence[Captions]) -> dict[str, Any]:
    """A validation's `labels`. They are empty unless its sentences come from a short list."""
    if not labels_repeat(predictions, references):
        return {}
    scores = label_scores(predictions, references)
    return scores.to_json() if len(scores.by_label) <= MOST_LABELS else {}


def report(
    validation: Validation,
    data: Gathered,
    references: Sequence[Mapping[str, Sequence[Event]]],
    scorer: Scorer,
    folder: epath.Path,
) -> None:
    training = [event for source in data.sources for item in source for event in item.events]
    durations = {name: data.entries[name].duration for videos in references for name in videos}
    ours, theirs = validation.scores, scorer.score(blind(training, durations), references).overall
    shown = ("soda_c", "cider" if "cider" in ours else "bleu4", "meteor", "f1")
    names = [name for name in shown if name in ours and name in theirs]
    rows = [["", *(HEADLINE[name] for name in names)]] + [
        [label, *(f"{scores[name]:.1f}" for name in names)]
        for label, scores in (("This model", ours), ("Blind baseline", theirs))
    ]
    log.info("On %d validation videos, x100:\n%s", len(durations), table(rows))
    if validation.labels:
        _report_labels(LabelScores(**validation.labels), training)
    # One score for the words, and one for the times.
    lost = [name for name in dict.fromkeys([names[0], "f1"]) if ours[name] <= theirs[name]]
    if lost:
        log.warning(
            "In %s, this model is no better than a baseline that never looks at the video. %s",
            " and ".join(HEADLINE[name] for name in lost),
            ADVICE,
        )
    summary = {"model": ours, "blind": theirs, "beats_blind": not lost}
    summary |= {"calibrated": validation.calibrated, **validation.labels}
    own_folders.write_text(folder / SUMMARY, json.dumps(summary, indent=1) + "\n")


def _report_labels(scores: LabelScores, training: Sequence[Event]) -> None:
    log.info("\n%s\n", scores.to_text())
    if never := scores.never_found:
        log.warning(
            "The model never found %s in validation. Label more such events, and train again.",
            some_of(map(repr, never), MOST_LABELS),
        )
    tested = {label_of(name) for name, row in scores.by_label.items() if row["events"]}
    trained = {label_of(event.sentence): event.sentence for event in training}
    if untested := [repr(name) for label, name in trained.items() if label not in tested]:
        log.warning(
            "No validation event is %s, so nothing shows if it is found.", some_of(untested)
        )
