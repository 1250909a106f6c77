"""`aiem score`: scores a predictions file against references."""

from __future__ import annotations

import argparse
import json
import logging
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from aiem_jax.metrics.protocols import PROTOCOLS

if TYPE_CHECKING:
    from aiem_jax.data.annotations import Annotations
    from aiem_jax.metrics.breakdown import Breakdown
    from aiem_jax.metrics.comparison import Comparison
    from aiem_jax.metrics.scores import Scores
    from aiem_jax.metrics.videos import Captions

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "predictions", metavar="PREDICTIONS", help="ActivityNet submission JSON, or a CSV"
    )
    parser.add_argument(
        "references",
        metavar="REFERENCES",
        nargs="+",
        help="ActivityNet Captions, YouCook2, ViTT or CSV annotations; one per set of annotators",
    )
    parser.add_argument(
        "--compare",
        metavar="B",
        help="other predictions: give each difference with a paired bootstrap interval",
    )
    parser.add_argument(
        "--videos", metavar="DIR", help="for ViTT, whose last events end where the videos do"
    )
    parser.add_argument(
        "--breakdown", action="store_true", help="show what the sentences and the spans each cost"
    )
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


def run(args: argparse.Namespace) -> int:
    from aiem_jax.data.annotations import read_annotations
    from aiem_jax.data.predictions import read_predictions
    from aiem_jax.metrics.breakdown import breakdown
    from aiem_jax.metrics.scorer import Scorer

    predictions = read_predictions(args.predictions)
    sets = [videos for path in args.references for videos in read_annotations(path, "val")]
    references = _events(sets, args.videos)
    with Scorer() as scorer:

        def explain(system: Captions) -> Breakdown | None:
            return breakdown(scorer, system, references, args.protocol) if args.breakdown else None

        if args.compare is None:
            scores = scorer.score(predictions, references, args.protocol)
            print_scores(scores, args, explain(predictions))
        else:
            other = read_predictions(args.compare)
            comparison = scorer.compare(predictions, other, references, args.protocol)
            _print_comparison(comparison, args, explain(predictions), explain(other))
    return 0


def print_scores(scores: Scores, args: argparse.Namespace, parts: Breakdown | None = None) -> None:
    """Notes go to stderr, and the scores to stdout as `add_report_arguments` asks."""
    for note in scores.notes:
        log.warning("%s", note)
    if args.json:
        extra = {"breakdown": parts.to_json()} if parts else {}
        print(json.dumps(scores.to_json() | extra, indent=1))
        return
    print(scores.to_text(args.per_video))
    if parts:
        print(f"\n{parts.to_text(scores)}")


def _print_comparison(
    comparison: Comparison,
    args: argparse.Namespace,
    ours: Breakdown | None,
    theirs: Breakdown | None,
) -> None:
    first, second = comparison.first, comparison.second
    for note in dict.fromkeys([*first.notes, *second.notes]):
        side = "A: " if note not in second.notes else "B: " if note not in first.notes else ""
        log.warning("%s%s", side, note)
    if args.json:
        report = comparison.to_json()
        if ours and theirs:
            report["breakdown"] = ours.to_json()
            report["compare"]["other"]["breakdown"] = theirs.to_json()
        print(json.dumps(report, indent=1))
        return
    print(f"A: {args.predictions}\nB: {args.compare}\n{comparison.to_text()}")
    if args.per_video:
        print(f"\nA: {first.to_text(per_video=True)}\n\nB: {second.to_text(per_video=True)}")
    if ours and theirs:
        print(f"\nA:\n{ours.to_text(first)}\n\nB:\n{theirs.to_text(second)}")


def _events(sets: Sequence[Annotations], folder: str | None) -> list[Captions]:
    """With open ends closed wherever the folder has the video."""
    durations = {}
    open_ended = {
        id for videos in sets for id in videos if any(e.end == math.inf for e in videos[id].events)
    }
    if folder and open_ended:
        from aiem_jax.media.library import find_videos
        from aiem_jax.media.video import duration

        found = find_videos(folder, open_ended).files
        durations = {id: duration(paths[0]) for id, paths in found.items()}
    return [
        {id: video.events_within(durations.get(id, math.inf)) for id, video in videos.items()}
        for videos in sets
    ]
