"""Captions the videos of reference files, so that they can be scored."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, cast

from aiem_jax.captioner import ZERO_SHOT, Captioner
from aiem_jax.data import splits
from aiem_jax.data.input_spec import InputSpec
from aiem_jax.data.splits import AnnotationFile, Inputs
from aiem_jax.data.transcripts import NONE, path_of, report_lacking
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.media.video import Video, duration
from aiem_jax.platform import hosts
from aiem_jax.systems.encoded import CaptionsInBatches, Encoded
from aiem_jax.systems.evaluation import (
    Captions,
    Work,
    in_batches,
    merge_captions,
    one_at_a_time,
    share_out,
)
from aiem_jax.systems.joining import Joining, JoinsInputs, require_read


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
    ends: dict[str, float] = {}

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
    if captioner.reads and captioner.reads.is_joined:
        joining = Joining(cast(JoinsInputs, model))
        joined = _joined(joining, inputs, found.files, annotated, ends)
        work = in_batches(joined, joining.model.caption_encoded)
    elif isinstance(model, CaptionsInBatches):
        work = in_batches(encode, model.caption_encoded)
    done, problems, _ = share_out(sorted(found.files), work)
    predictions = merge_captions(done)
    splits.require_most(annotations, found.problems | problems, inputs)
    splits.report_left_out(found.problems | problems, len(annotated))
    known = {name: annotated[name] or float("inf") for name in predictions} | hosts.merge(ends)
    skipped = sorted(found.problems | problems)
    return Evaluation(predictions, splits.references(annotations, known), skipped)


def _joined(
    joining: Joining,
    inputs: Inputs,
    found: Mapping[str, Sequence[str]],
    annotated: Mapping[str, float | None],
    ends: dict[str, float],
) -> Work[Encoded]:
    """For a model that reads speech, or several inputs. It notes the video files' `ends`."""
    spoken = inputs.read_transcripts(list(annotated))
    videos = {name: own[0] for name, own in found.items() if inputs.videos is not None}
    if joining.reads.speech_width and inputs.speech != NONE:
        report_lacking(found.keys() - spoken.keys(), len(found), transcribes=bool(videos))
    for name in found.keys() & spoken.keys():  # so that a wrong one stops it before any work
        with suppress(AiemError):  # an unreadable video is reported when its turn comes
            ends |= {name: duration(videos[name])} if videos else {}
        spoken[name].words(ends.get(name) or annotated[name] or math.inf)
    otherwise = None if path_of(inputs.speech) else inputs.speech

    def join(name: str, pictures: Encoded | None = None) -> Encoded:
        if name in videos:
            ends[name] = pictures.duration if pictures else duration(videos[name])
        speech, features = spoken.get(name, otherwise), found[name][bool(videos) :]
        seconds = ends.get(name) or annotated[name]
        return joining.encoded(videos.get(name), pictures, speech, features, seconds)

    def encode(names: Sequence[str]) -> Iterator[tuple[str, Encoded | AiemError]]:
        for name, pictures in joining.model.encode_videos({name: videos[name] for name in names}):
            if isinstance(pictures, AiemError):
                yield name, pictures
            else:
                yield from one_at_a_time(functools.partial(join, pictures=pictures))([name])

    return one_at_a_time(join) if joining.reads.features else encode


def _require_fitting(captioner: Captioner, inputs: Inputs, streams: tuple[str, ...]) -> None:
    reads = captioner.reads or InputSpec(ZERO_SHOT)
    if not reads.features and inputs.videos is None:
        raise AiemError("this model needs --videos")
    # A model that reads no pictures takes videos only for their sound.
    needless_videos = reads.features and inputs.videos is not None and not reads.speech_width
    if reads.stream_widths and (needless_videos or not inputs.features):
        raise AiemError("this model needs --features" + ", and no --videos" * needless_videos)
    require_read(reads, inputs.speech, bool(inputs.features))
    if sorted(streams) != sorted(reads.stream_names):
        have, want = (
            [f"ID{ending}" for ending in names] for names in (streams, reads.stream_names)
        )
        raise AiemError(
            f"{inputs} holds the streams {', '.join(have)}, and the model reads {', '.join(want)}"
        )
