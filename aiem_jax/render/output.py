"""Writes events as they come, so that however a run ends, what it captioned is kept and valid."""

import logging
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import IO, Self

from tqdm import tqdm

from aiem_jax.data.annotations import AnnotatedVideo
from aiem_jax.events import Event
from aiem_jax.media.sound import Sound
from aiem_jax.media.unseen import Unseen
from aiem_jax.media.video import Video
from aiem_jax.platform import files, outputs
from aiem_jax.render import formats
from aiem_jax.render.destinations import SUFFIXES, Source
from aiem_jax.render.growing import GrowingOutput, LiveLog, RewrittenLog
from aiem_jax.render.page import page_parts
from aiem_jax.render.preview import Preview

_SORTED = ("vtt", "srt", "csv")  # in order of start, which may go back as events come

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    """How a command writes all of its outputs."""

    format: str
    guard: outputs.Guard
    show_phrases: bool = False  # they are sentences of other videos, so they are left out


@dataclass
class _Captioned:
    source: Source
    video: Video | Sound | Unseen
    references: Sequence[AnnotatedVideo]
    preview: Preview | None
    events: list[Event] = field(default_factory=list)  # only for formats that need them at the end
    count: int = 0
    reached: float = 0.0  # the latest end of an event

    @property
    def seconds(self) -> float:
        return self.video.end or max(self.video.position, self.reached)


class Output:
    """One file, or standard output (None), which holds one video's captions or several's.

    A file is not touched until there is something to put in it. Text, JSON Lines, CSV and
    subtitles grow an event at a time, and so does every file of a live source. The rest is
    written when the `with` block ends, by error or not.
    """

    def __init__(self, options: Options, target: str | None, sources: Sequence[Source]) -> None:
        self._options, self._format, self._target = options, options.format, target
        self._kind = SUFFIXES[options.format]
        self._headings = len(sources) > 1
        self._lasting = any(source.is_stream for source in sources)
        self._header = formats.csv_header(self._lasting) if self._format == "csv" else ""
        self._videos: list[_Captioned] = []
        self._held = ExitStack()
        self._printing: IO[bytes] | None = None  # standard output or a pipe, once it has an event
        self._file = self._growing_file(target) if target else None

    def _growing_file(self, target: str) -> GrowingOutput | LiveLog | None:
        guard, format, lasting = self._options.guard, self._format, self._lasting
        if outputs.is_stream(target):
            return None
        if format in ("json", "chapters", "html") or files.is_remote(target):
            return RewrittenLog(guard, target, self._kind, lasting) if lasting else None
        if lasting and (start := formats.LOG_STARTS.get(format)):
            return LiveLog(guard, target, self._kind, self._header, start)
        return GrowingOutput(guard, target, self._kind, lasting)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._held:
            if not self._videos:
                return
            count = sum(video.count for video in self._videos)
            if path := self._finish(count):
                log.info("wrote %d event%s to %s", count, "s" * (count != 1), path)
            elif not count:
                log.info("no events were found")

    def write(
        self,
        source: Source,
        video: Video | Sound | Unseen,
        events: Iterable[Event],
        references: Sequence[AnnotatedVideo] = (),
    ) -> None:
        """Takes the events of a video that is about to be read. An error in them passes through."""
        preview = None
        if self._format == "html" and not isinstance(video, Unseen):
            preview = self._held.enter_context(Preview(video))
        captioned = _Captioned(source, video, references, preview)
        grows = self._can_grow(video)
        keeps = not grows or isinstance(self._file, GrowingOutput)
        self._videos.append(captioned)
        try:
            for given in events:
                event = given if self._options.show_phrases else replace(given, phrases=())
                captioned.count += 1
                captioned.reached = max(captioned.reached, event.end)
                if keeps:
                    captioned.events.append(event)
                if grows:
                    self._add(self._piece(captioned, captioned.count, event))
        except BaseException:
            if not captioned.count and not self._is_silence_news(video):
                self._videos.pop()
            raise

    def _is_silence_news(self, video: Video | Sound | Unseen) -> bool:
        """Whether a source that broke off with no events still gets an empty, valid output."""
        target = self._target
        is_there = target and not outputs.is_stream(target) and outputs.resolved(target).exists()
        return video.live and video.position > 0 and not is_there

    def _can_grow(self, video: Video | Sound | Unseen) -> bool:
        if self._file or (self._target and not outputs.is_stream(self._target)):
            return self._file is not None
        if self._format in _SORTED:  # what is printed cannot be sorted later
            return video.live and not self._headings
        return self._format in ("text", "jsonl")

    def _piece(self, video: _Captioned, number: int, event: Event) -> str:
        if self._format == "jsonl":
            return formats.jsonl_line(video.source.id, event)
        if self._format == "csv":
            return formats.csv_row(video.source.name, event, self._lasting)
        if self._format == "srt":
            return formats.srt_cue(number, event)
        if self._format == "vtt":
            return (formats.VTT_HEADER if number == 1 else "") + formats.vtt_cue(event)
        heading = f"{formats.one_line(video.source.name)}\n" if self._headings else ""
        return (heading if number == 1 else "") + formats.text_line(event)

    def _add(self, text: str) -> None:
        if isinstance(self._file, GrowingOutput):
            self._file.add(text, lambda: self._parts(has_ended=False))
        elif isinstance(self._file, LiveLog):
            self._file.add(text)
        else:
            self._print([text] if self._printing else [self._header, text])

    def _print(self, parts: Iterable[str]) -> None:
        if self._printing is None:
            self._printing = sys.stdout.buffer
            if self._target:
                self._held.enter_context(files.naming(self._target))  # closing it writes too
                pipe = files.as_path(self._target).open("ab")
                self._printing = self._held.enter_context(pipe)
        with files.naming(self._target or "standard output"), tqdm.external_write_mode():
            self._printing.writelines(map(outputs.encoded, parts))
            self._printing.flush()

    def _finish(self, count: int) -> str | None:
        """Writes what is not written yet, and gives the path that holds the output."""
        if self._file:
            if isinstance(self._file, LiveLog):
                self._file.add("")  # which makes the file, if there was no event
            elif isinstance(self._file, RewrittenLog) or self._format in _SORTED or not count:
                self._file.rewrite(self._parts())
            return self._file.path
        if self._target and not outputs.is_stream(self._target):
            parts = map(outputs.encoded, self._parts())
            return self._options.guard.write(self._target, self._kind, parts, self._lasting)
        if self._printing is None:
            self._print(self._parts())
        return self._target

    def _parts(self, has_ended: bool = True) -> Iterator[str]:
        first = self._videos[0]
        if self._format == "json":
            yield formats.to_json({video.source.id: video.events for video in self._videos})
        elif self._format == "csv":
            rows = ((video.source.name, video.events) for video in self._videos)
            yield formats.to_csv(rows, self._lasting)
        elif self._format == "vtt":
            yield formats.to_vtt(first.events)
        elif self._format == "srt":
            yield formats.to_srt(first.events)
        elif self._format == "chapters":
            yield formats.to_chapters(first.events, first.seconds)
        elif first.preview:
            webm = first.preview.finish(first.seconds) if has_ended else None
            title = os.path.basename(first.video.name) or first.video.name
            references = [video.events_within(first.seconds) for video in first.references]
            yield from page_parts(title, webm, first.seconds, first.events, references)
        else:
            for video in self._videos:
                for number, event in enumerate(video.events, 1):
                    yield self._piece(video, number, event)
