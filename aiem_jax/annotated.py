"""Captions the videos of reference files, so that they can be scored."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from aiem_jax.captioner import Captioner
from aiem_jax.data import splits
from aiem_jax.data.splits import AnnotationFile, Inputs
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.media.video import Video
from aiem_jax.platform import hosts
from aiem_jax.systems.encoded import CaptionsInBatches, Encoded
from aiem_jax.systems.evaluation import (
    Captions,
    in_batches,
    merge_captions,
    one_at_a_time,
    share_out,
)


class Evaluation(NamedTuple):
    predictions: Captions
    references: Sequence[Captions]  # of the videos that could be read
    skipped: Sequence[str]  # the other videos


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
