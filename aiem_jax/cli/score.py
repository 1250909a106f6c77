"""`aiem score`: scores a predictions file against references.

`--json` gives the scores by their keys, and also `protocol`, `videos`, `notes`, `per_threshold` and
`per_video`. It adds `breakdown` or `compare` if you ask for them. The interval of `--compare` comes
from 10,000 bootstrap draws of the videos.

A video with no reference events is counted, and is left out of the main scores. ViTT's last event
ends with its video, so without `--videos` each video is scored up to that event's start. A last
predicted chapter then ends at the references' latest time.
"""

from __future__ import annotations

import argparse
import json
import logging
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from aiem_jax.cli import arguments
from aiem_jax.errors import AiemError
from aiem_jax.metrics.protocols import PROTOCOLS

if TYPE_CHECKING:
    from aiem_jax.events import Event
    from aiem_jax.metrics.breakdown import Breakdown
    from aiem_jax.metrics.comparison import Comparison
    from aiem_jax.metrics.labels import LabelScores
    from aiem_jax.metrics.scores import Scores
    from aiem_jax.metrics.videos import Captions
    from aiem_jax.render import delays

log = logging.getLogger(__name__)


class Details(NamedTuple):
    """What is shown below one system's scores."""

    breakdown: Breakdown | None
    labels: LabelScores | None
    by_delay: delays.Rows = ()

    def to_json(self) -> dict[str, Any]:
        report: dict[str, Any] = {"breakdown": self.breakdown.to_json()} if self.breakdown else {}
        report |= {"by_delay": self.by_delay} if self.by_delay else {}
        return report | (self.labels.to_json() if self.labels else {})

    def to_texts(self, scores: Scores) -> list[str]:
        from aiem_jax.render import delays

        texts = [self.breakdown.to_text(scores)] if self.breakdown else []
        texts += [delays.to_text(self.by_delay)] if self.by_delay else []
        return texts + ([self.labels.to_text()] if self.labels else [])


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "predictions",
        metavar="PREDICTIONS",
        help="what aiem caption wrote, or any annotation layout",
    )
    parser.add_argument(
        "references",
        metavar="REFERENCES",
        nargs="+",
        help="annotations; a file or folder for each set of annotators",
    )
    parser.add_argument(
        "--compare",
        metavar="B",
        help="other predictions: give each difference with a paired bootstrap interval",
    )
    parser.add_argument(
        "--videos",
        metavar="DIR",
        help="gives durations and frame rates, to check and convert times",
    )
    parser.add_argument(
        "--breakdown", action="store_true", help="show what the sentences and the spans each cost"
    )
    parser.add_argument(
        "--show", metavar="VIDEO", help="only print that video's predictions beside its references"
    )
    arguments.add_columns(parser)
    add_report_arguments(parser)


def add_report_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--protocol",
        choices=PROTOCOLS,
        default="default",
        help="; ".join(f"{name}: {protocol.summary}" for name, protocol in PROTOCOLS.items()),
    )
    parser.add_argument(
        "--json", action="store_true", help="print JSON, with every threshold and video"
    )
    parser.add_argument("--per-video", action="store_true", help="add a table row for each video")
    parser.add_argument(
        "--by-label",
        action="store_true",
        help="add each label's precision and recall, confusions, frame accuracy and edit score",
    )


def run(args: argparse.Namespace) -> int:
    from aiem_jax.data.predictions import read_predictions
    from aiem_jax.metrics.breakdown import breakdown
    from aiem_jax.metrics.scorer import Scorer
    from aiem_jax.metrics.side_by_side import side_by_side

    reports = args.json or args.per_video or args.by_label or args.breakdown
    if args.show is not None and reports:
        raise AiemError("--show prints no scores, so it takes no option that adds to them")
    paths = [args.predictions] if args.compare is None else [args.predictions, args.compare]
    read = [read_predictions(path, args.columns, args.videos) for path in paths]
    references, durations = _references(args, list(read[0]))
    systems = [_closed(*own, references, durations) for own in zip(paths, read, strict=True)]
    if args.show is not None:
        for path, system in zip(paths, systems, strict=True):
            print(f"{path}: {side_by_side(system, references, args.show)}\n")
        return 0
    with Scorer() as scorer:

        def details(system: Captions) -> Details:
            parts = breakdown(scorer, system, references, args.protocol) if args.breakdown else None
            return Details(parts, labels_if_asked(args, system, references))

        if args.compare is None:
            scores = scorer.score(systems[0], references, args.protocol)
            print_scores(scores, args, details(systems[0]))
        else:
            comparison = scorer.compare(systems[0], systems[1], references, args.protocol)
            _print_comparison(comparison, args, details(systems[0]), details(systems[1]))
    return 0


def labels_if_asked(
    args: argparse.Namespace, predictions: Captions, references: Sequence[Captions]
) -> LabelScores | None:
    from aiem_jax.metrics.labels import label_scores

    return label_scores(predictions, references) if args.by_label else None


def print_scores(scores: Scores, args: argparse.Namespace, details: Details) -> None:
    """Notes go to stderr, and the scores to stdout as `add_report_arguments` asks."""
    for note in scores.notes:
        log.warning("%s", note)
    if args.json:
        print(json.dumps(scores.to_json() | details.to_json(), indent=1))
    else:
        print(scores.to_text(args.per_video), *details.to_texts(scores), sep="\n\n")


def _print_comparison(
    comparison: Comparison, args: argparse.Namespace, ours: Details, theirs: Details
) -> None:
    first, second = comparison.first, comparison.second
    for note in dict.fromkeys([*first.notes, *second.notes]):
        side = "A: " if note not in second.notes else "B: " if note not in first.notes else ""
        log.warning("%s%s", side, note)
    if args.json:
        report = comparison.to_json() | ours.to_json()
        report["compare"]["other"] |= theirs.to_json()
        print(json.dumps(report, indent=1))
        return
    print(f"A: {args.predictions}\nB: {args.compare}\n{comparison.to_text()}")
    if args.per_video:
        print(f"\nA: {first.to_text(per_video=True)}\n\nB: {second.to_text(per_video=True)}")
    for name, texts in ("A", ours.to_texts(first)), ("B", theirs.to_texts(second)):
        if texts:
            print(f"\n{name}:\n" + "\n\n".join(texts))


def _references(
    args: argparse.Namespace, predicted: Sequence[str]
) -> tuple[list[Captions], dict[str, float]]:
    """Each set of annotators, with open ends closed where a duration is known; and those."""
    from aiem_jax.annotations.activitynet import PREDICTIONS
    from aiem_jax.annotations.times import check_times
    from aiem_jax.data.annotations import read_contents

    read = {
        path: read_contents(path, "val", args.columns, args.videos, predicted)
        for path in args.references
    }
    sets = [videos for path in args.references for videos in read[path].sets]
    durations = {id: v.duration for videos in sets for id, v in videos.items() if v.duration}
    if args.videos:
        durations |= _durations(args.videos, {id for videos in sets for id in videos})
    for path, (layout, own) in read.items():
        if layout == PREDICTIONS:
            log.warning("%s holds predictions, and is used as the references", path)
        videos = (video for annotator in own for video in annotator.values())
        timed = [(video.id, video.events, durations.get(video.id, math.inf)) for video in videos]
        check_times(path, timed, for_training=False)
    references: list[Captions] = [
        {id: video.events_within(durations.get(id, math.inf)) for id, video in videos.items()}
        for videos in sets
    ]
    return references, durations


def _durations(folder: str, ids: set[str]) -> dict[str, float]:
    from aiem_jax.media.library import find_videos
    from aiem_jax.media.video import duration

    durations = {}
    for id, paths in find_videos(folder, ids).files.items():
        try:
            durations[id] = duration(paths[0])
        except AiemError as error:
            log.warning("%s", error)
    return durations


def _closed(
    path: str,
    predictions: dict[str, tuple[Event, ...]],
    references: Sequence[Captions],
    durations: Mapping[str, float],
) -> Captions:
    """A last chapter has no end. It gets the video's, or else the references' latest."""
    from aiem_jax.annotations.ids import find_matches
    from aiem_jax.annotations.times import require_seconds
    from aiem_jax.data.annotations import AnnotatedVideo

    known = find_matches(predictions, (id for videos in references for id in videos)).found
    timed = [(id, predictions[id], durations[own]) for id, own in known.items() if own in durations]
    require_seconds(path, timed)
    for id, events in predictions.items():
        if any(event.end == math.inf for event in events):
            own = known.get(id, "")
            ends = (event.end for videos in references for event in videos.get(own, ()))
            end = durations.get(own) or max(filter(math.isfinite, ends), default=0.0)
            predictions[id] = AnnotatedVideo(id, end, events).events_within(end)
    return predictions
