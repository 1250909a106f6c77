"""Captions a list of videos. One that cannot be read does not stop the others."""

import itertools
import logging
import signal
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TypeVar

from tqdm import tqdm

from aiem_jax.data.annotations import AnnotatedVideo
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.media.sound import Sound
from aiem_jax.media.unseen import Unseen
from aiem_jax.media.video import Video, duration
from aiem_jax.platform.interrupts import unwinding_on
from aiem_jax.render.destinations import Source
from aiem_jax.render.formats import one_line
from aiem_jax.render.index import Page, write_index
from aiem_jax.render.output import Options, Output

log = logging.getLogger(__name__)

Opened = TypeVar("Opened", bound=Video | Sound | Unseen)


@dataclass(frozen=True)
class Job:
    source: Source
    target: str | None  # None is standard output
    references: Sequence[AnnotatedVideo] = ()


def caption_all(
    open_source: Callable[[Source], Opened],
    events_of: Callable[[Source, Opened], Iterable[Event]],
    jobs: Sequence[Job],
    options: Options,
) -> int:
    """Writes the events of each source, and returns the exit status."""

    def succeeds(job: Job, output: Output) -> bool:
        try:
            opened = open_source(job.source)
            with opened, _progress_bar(opened):
                output.write(job.source, opened, events_of(job.source, opened), job.references)
        except AiemError as error:
            _report(error)
            return False
        return True

    failed = 0
    pages: list[Page] = []
    # Outputs are finished on the way out, after a signal too.
    with unwinding_on(signal.SIGTERM), ExitStack() as at_the_end:
        at_the_end.callback(write_index, pages, options.guard)
        for target, together in itertools.groupby(jobs, lambda job: job.target):
            sharing = list(together)
            try:
                with Output(options, target, [job.source for job in sharing]) as output:
                    done = [job for job in sharing if succeeds(job, output)]
                    failed += len(sharing) - len(done)
                if target and options.format == "html":
                    pages += [Page(target, job.source, job.references) for job in done]
            except AiemError as error:  # a page reads its video again
                failed = min(failed + 1, len(jobs))
                _report(error)
    if failed and len(jobs) > 1:
        log.error("aiem: error: %d of %d videos failed", failed, len(jobs))
    return 1 if failed else 0


def _report(error: AiemError) -> None:
    log.error("aiem: error: %s", one_line(str(error)))


def _progress_bar(video: Video | Sound | Unseen) -> tqdm:
    bar = tqdm(desc=one_line(video.name)[-40:], unit=" s", disable=None, leave=False)
    if not bar.disable:
        if isinstance(video, Sound):
            bar.total = round(video.stated_seconds) or None
        elif isinstance(video, Video) and not video.live and video.source != "-":
            bar.total = round(duration(str(video.source)))
        video.on_position = lambda seconds: bar.update(int(seconds) - bar.n)
    return bar
