"""Captions a list of videos. One that cannot be read does not stop the others."""

import itertools
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from tqdm import tqdm

from aiem_jax.data.annotations import AnnotatedVideo
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.media.video import Video, duration
from aiem_jax.render.destinations import Source
from aiem_jax.render.formats import one_line
from aiem_jax.render.output import Options, Output

log = logging.getLogger(__name__)

Stream = Callable[[Video], Iterable[Event]]


@dataclass(frozen=True)
class Job:
    source: Source
    target: str | None  # None is standard output
    references: Sequence[AnnotatedVideo] = ()


def caption_all(
    stream: Stream, jobs: Sequence[Job], options: Options, timeout: float, fps: float | None = None
) -> int:
    """Writes what `stream` says of each video, and returns the number of videos that failed."""
    failed = 0
    for target, together in itertools.groupby(jobs, lambda job: job.target):
        sharing = list(together)
        try:
            with Output(options, target, [job.source for job in sharing]) as output:
                for job in sharing:
                    failed += not _caption(stream, job, output, timeout, fps)
        except AiemError as error:  # a page reads its video again
            failed = min(failed + 1, len(jobs))
            _report(error)
    return failed


def _caption(stream: Stream, job: Job, output: Output, timeout: float, fps: float | None) -> bool:
    try:
        with Video(job.source.path, timeout, fps) as video, _progress_bar(video):
            output.write(job.source, video, stream(video), job.references)
    except AiemError as error:
        _report(error)
        return False
    return True


def _report(error: AiemError) -> None:
    log.error("aiem: error: %s", one_line(str(error)))


def _progress_bar(video: Video) -> tqdm:
    bar = tqdm(desc=one_line(video.name)[-40:], unit=" s", disable=None, leave=False)
    if not bar.disable:
        if not video.live and video.source != "-":
            bar.total = round(duration(str(video.source)))
        video.on_position = lambda seconds: bar.update(int(seconds) - bar.n)
    return bar
