"""Captions the videos of reference files, so that they can be scored."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from aiem_jax.batches import Batches, Given
from aiem_jax.captioner import ZERO_SHOT, Captioner
from aiem_jax.data import splits
from aiem_jax.data.input_spec import InputSpec
from aiem_jax.data.splits import AnnotationFile, Inputs
from aiem_jax.data.transcripts import NONE, path_of, report_lacking
from aiem_jax.errors import AiemError
from aiem_jax.media.video import duration
from aiem_jax.systems.evaluation import Captions
from aiem_jax.systems.joining import require_read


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
    given = _given(captioner, inputs, found.files, annotated)
    predictions, problems, ends = Batches(captioner, given).caption(sorted(given))
    splits.require_most(annotations, found.problems | problems, inputs)
    splits.report_left_out(found.problems | problems, len(annotated))
    known = {name: annotated[name] or math.inf for name in predictions} | ends
    skipped = sorted(found.problems | problems)
    return Evaluation(predictions, splits.references(annotations, known), skipped)


def _given(
    captioner: Captioner,
    inputs: Inputs,
    found: Mapping[str, Sequence[str]],
    annotated: Mapping[str, float | None],
) -> dict[str, Given]:
    """Each video's inputs. A transcript that cannot be its video's is refused before any work."""
    spoken = inputs.read_transcripts(list(annotated))
    videos = {name: own[0] for name, own in found.items() if inputs.videos is not None}
    if captioner.reads and captioner.reads.speech_width and inputs.speech != NONE:
        report_lacking(found.keys() - spoken.keys(), len(found), transcribes=bool(videos))
    for name in found.keys() & spoken.keys():
        seconds = annotated[name] or math.inf
        with suppress(AiemError):  # an unreadable video is reported when its turn comes
            seconds = duration(videos[name]) if videos else seconds
        spoken[name].words(seconds)
    otherwise = None if path_of(inputs.speech) else inputs.speech
    return {
        name: Given(
            videos.get(name), own[bool(videos) :], spoken.get(name, otherwise), annotated[name]
        )
        for name, own in found.items()
    }


def _require_fitting(captioner: Captioner, inputs: Inputs, streams: tuple[str, ...]) -> None:
    reads = captioner.reads or InputSpec(ZERO_SHOT)
    speech_alone = captioner.zero_shot and path_of(inputs.speech)
    if not reads.features and inputs.videos is None and not speech_alone:
        raise AiemError("this model needs --videos")
    # A model that reads no pictures takes videos only for their sound.
    needless_videos = reads.features and inputs.videos is not None and not reads.speech_width
    if reads.stream_widths and (needless_videos or not inputs.features):
        raise AiemError("this model needs --features" + ", and no --videos" * needless_videos)
    require_read(reads, None if captioner.zero_shot else inputs.speech, bool(inputs.features))
    if sorted(streams) != sorted(reads.stream_names):
        have, want = (
            [f"ID{ending}" for ending in names] for names in (streams, reads.stream_names)
        )
        raise AiemError(
            f"{inputs} holds the streams {', '.join(have)}, and the model reads {', '.join(want)}"
        )
