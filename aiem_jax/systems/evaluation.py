"""Captions a set of videos and scores the result. Hosts share the videos; each counts once."""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from aiem_jax.data import splits
from aiem_jax.data.splits import AnnotationFile, Inputs
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.media.video import Video
from aiem_jax.metrics.scorer import Scorer
from aiem_jax.platform import hosts
from aiem_jax.platform.progress import progress
from aiem_jax.systems.captioner import Captioner
from aiem_jax.systems.encoded import CaptionsInBatches, Encoded

T = TypeVar("T")
Captions = Mapping[str, Sequence[Event]]
# From videos' names to each one's result or error, in any order.
Work = Callable[[Sequence[str]], Iterable[tuple[str, T | AiemError]]]
Batched = Callable[[Iterable[tuple[str, Encoded]]], Iterable[tuple[str, T]]]


class Evaluation(NamedTuple):
    predictions: Captions
    references: Sequence[Captions]  # of the videos that could be read
    skipped: Sequence[str]  # the other videos


def share_out(
    names: Sequence[str], work: Work[T], stop: Callable[[], bool] = lambda: False
) -> tuple[dict[str, T], dict[str, str], bool]:
    """This host's results, all hosts' unreadable videos, and whether all got to their end."""
    mine = hosts.share(names)
    done: dict[str, T] = {}
    problems = {}
    with progress(None, "captioning", "video", total=len(mine), leave=False) as bar:
        results = iter(work(mine))
        while not stop() and (result := next(results, None)):
            name, outcome = result
            if isinstance(outcome, AiemError):
                problems[name] = str(outcome)
            else:
                done[name] = outcome
            bar.update()
    return done, hosts.merge(problems), all(hosts.gather(len(done) + len(problems) == len(mine)))


def merge_captions(mine: Captions) -> dict[str, list[Event]]:
    """All hosts' events, on every host."""
    rows = {name: [dataclasses.astuple(e)[:4] for e in events] for name, events in mine.items()}
    return {name: [Event(*row) for row in rows] for name, rows in hosts.merge(rows).items()}


def one_at_a_time(function: Callable[[str], T]) -> Work[T]:
    def work(names: Sequence[str]) -> Iterator[tuple[str, T | AiemError]]:
        for name in names:
            try:
                yield name, function(name)
            except AiemError as error:
                yield name, error

    return work


def in_batches(encode: Work[Encoded], batched: Batched[T]) -> Work[T]:
    """The videos that `encode` can read go through `batched`, and the others come last."""

    def work(names: Sequence[str]) -> Iterator[tuple[str, T | AiemError]]:
        failed: dict[str, AiemError] = {}

        def readable() -> Iterator[tuple[str, Encoded]]:
            for name, encoded in encode(names):
                if isinstance(encoded, AiemError):
                    failed[name] = encoded
                else:
                    yield name, encoded

        yield from batched(readable())
        yield from failed.items()

    return work


def score_once(
    scorer: Scorer, predictions: Captions, references: Sequence[Captions], stop: Callable[[], bool]
) -> dict[str, float] | None:
    """The first host scores a validation, and all get the result. None if a stop cut it short."""

    def score() -> dict[str, float] | None:
        try:
            scores = dict(scorer.score(predictions, references).overall)
        except AiemError:
            if stop():  # Slurm signals every process of a job, and so Java too
                return None
            raise
        if not _suits_cider(references):
            del scores["cider"]
        return scores

    return hosts.from_first(score)


def _suits_cider(references: Sequence[Captions]) -> bool:
    """Where a video has one sentence, CIDEr gives the right answer 0, and wrong events more."""
    sentences: dict[str, set[str]] = collections.defaultdict(set)
    for videos in references:
        for name, events in videos.items():
            sentences[name] |= {event.sentence for event in events}
    counts = [len(own) for own in sentences.values() if own]
    return 2 * counts.count(1) <= len(counts)


def caption_annotated(
    captioner: Captioner,
    inputs: Inputs,
    paths: Sequence[str],
    columns: Mapping[str, str] | None = None,
) -> Evaluation:
    """Captions the videos of reference files just as `aiem caption` would."""
    annotations = [AnnotationFile.read(path, "val", columns, inputs.videos) for path in paths]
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

    def encode(names: Sequence[str]) -> Iterator[tuple[str, Encoded | AiemError]]:
        assert isinstance(model, CaptionsInBatches)
        if inputs.videos is None:
            read = model.encode_features
            yield from one_at_a_time(lambda name: read(found.files[name], annotated[name]))(names)
            return
        for name, encoded in model.encode_videos({name: found.files[name][0] for name in names}):
            if isinstance(encoded, Encoded):
                ends[name] = encoded.duration
            yield name, encoded

    model, work = captioner.model, one_at_a_time(caption)
    if isinstance(model, CaptionsInBatches):
        work = in_batches(encode, model.caption_encoded)
    done, problems, _ = share_out(sorted(found.files), work)
    predictions = merge_captions(done)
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
    if reads and sorted(streams) != sorted(reads.stream_names):
        have, want = (
            [f"ID{ending}" for ending in names] for names in (streams, reads.stream_names)
        )
        raise AiemError(
            f"{inputs} holds the streams {', '.join(have)}, and the model reads {', '.join(want)}"
        )
