"""Captions a set of videos and scores the result. Hosts share the videos; each counts once."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from aiem_jax.data import splits
from aiem_jax.data.splits import AnnotationFile, Inputs
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.media.video import Video
from aiem_jax.metrics.scorer import Scorer
from aiem_jax.platform import hosts
from aiem_jax.platform.progress import progress
from aiem_jax.systems.captioner import Captioner

Captions = Mapping[str, Sequence[Event]]


class Evaluation(NamedTuple):
    predictions: Captions
    references: Sequence[Captions]  # of the videos that could be read
    skipped: Sequence[str]  # the other videos


def caption_each(
    names: Sequence[str],
    caption: Callable[[str], list[Event]],
    stop: Callable[[], bool] = lambda: False,
) -> tuple[dict[str, list[Event]], dict[str, str]]:
    """On every host: all videos' events, and what was wrong with the unreadable ones.

    Videos that no host reached before `stop` came true are in neither.
    """
    done, problems = {}, {}
    for name in progress(hosts.share(names), "captioning", "video", leave=False):
        if stop():
            break
        try:
            done[name] = [dataclasses.astuple(event)[:4] for event in caption(name)]
        except AiemError as error:
            problems[name] = str(error)
    return {
        name: [Event(*row) for row in rows] for name, rows in hosts.merge(done).items()
    }, hosts.merge(problems)


def score_once(
    scorer: Scorer, predictions: Captions, references: Sequence[Captions], stop: Callable[[], bool]
) -> dict[str, float] | None:
    """The first host scores, and all get the result. None if a stop cut that short."""

    def score() -> dict[str, float] | None:
        try:
            return scorer.score(predictions, references).overall
        except AiemError:
            if stop():  # Slurm signals every process of a job, and so Java too
                return None
            raise

    return hosts.from_first(score)


def caption_annotated(
    captioner: Captioner,
    inputs: Inputs,
    paths: Sequence[str],
    columns: Mapping[str, str] | None = None,
) -> Evaluation:
    """Captions the videos of reference files just as `aiem caption` would."""
    annotations = [AnnotationFile.read(path, "val", columns) for path in paths]
    annotated = splits.durations(annotations)
    found = inputs.find(list(annotated))
    splits.require_most(annotations, found.problems, inputs)
    _require_fitting(captioner, inputs, found.streams)
    if inputs.videos is not None:
        splits.require_seconds(annotations, found)
    ends = {}

    def caption(name: str) -> list[Event]:
        if inputs.videos is None:
            return captioner.caption_features(found.files[name], annotated[name])
        with Video(found.files[name][0]) as video:
            events = captioner.caption(video)
            ends[name] = video.end or video.position
        return events

    predictions, problems = caption_each(sorted(found.files), caption)
    splits.require_most(annotations, found.problems | problems, inputs)
    splits.report_left_out(found.problems | problems, len(annotated))
    known = {name: annotated[name] or float("inf") for name in predictions} | hosts.merge(ends)
    skipped = sorted(found.problems | problems)
    return Evaluation(predictions, splits.references(annotations, known), skipped)


def _require_fitting(captioner: Captioner, inputs: Inputs, streams: tuple[str, ...]) -> None:
    reads = captioner.reads
    wants_features = reads is not None and reads.features
    if wants_features != (inputs.videos is None):
        raise AiemError(f"this model needs {'--features' if wants_features else '--videos'}")
    if reads and streams != reads.stream_names:
        have, want = (
            [f"ID{ending}" for ending in names] for names in (streams, reads.stream_names)
        )
        raise AiemError(
            f"{inputs} holds the streams {', '.join(have)}, and the model reads {', '.join(want)}"
        )
