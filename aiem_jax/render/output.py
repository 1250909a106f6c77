"""Writes events as they come, so that however a run ends, what it captioned is kept and valid."""

import hashlib
import logging
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import IO, Self

from tqdm import tqdm

from aiem_jax.data.annotations import AnnotatedVideo
from aiem_jax.events import Event
from aiem_jax.media.video import Video
from aiem_jax.platform import files, outputs
from aiem_jax.render import formats
from aiem_jax.render.destinations import SUFFIXES, Source
from aiem_jax.render.page import page_parts
from aiem_jax.render.preview import Preview

_SORTED = ("vtt", "srt", "csv")  # in order of start, which may go back as events come

log = logging.getLogger(__name__)


@dataclass
class _Captioned:
    source: Source
    video: Video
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
    subtitles grow an event at a time. The rest is written when the `with` block ends, by error or
    not.
    """

    def __init__(self, format: str, target: str | None, headings: bool = False) -> None:
        self._format, self._target, self._headings = format, target, headings
        self._replaceable = target is not None and not outputs.is_stream(target)
        self._videos: list[_Captioned] = []
        self._kind = SUFFIXES[format]
        self._growing: IO[bytes] | None = None
        self._written = hashlib.sha256()
        self._held = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._held:
            if self._videos and (self._growing is None or self._needs_sorting()):
                self._write_whole()
        if self._videos:
            count = sum(video.count for video in self._videos)
            if self._target:
                log.info("wrote %d event%s to %s", count, "s" * (count != 1), self._target)
            elif not count:
                log.info("no events were found")

    def write(
        self,
        source: Source,
        video: Video,
        events: Iterable[Event],
        references: Sequence[AnnotatedVideo] = (),
    ) -> None:
        """Takes the events of a video that is about to be read. An error in them passes through."""
        preview = self._held.enter_context(Preview(video)) if self._format == "html" else None
        captioned = _Captioned(source, video, references, preview)
        grows = self._can_grow(video)
        self._videos.append(captioned)
        try:
            for event in events:
                captioned.count += 1
                captioned.reached = max(captioned.reached, event.end)
                if not grows or self._needs_sorting():
                    captioned.events.append(event)
                if grows:
                    self._append(self._piece(captioned, captioned.count, event))
        except BaseException:
            if not captioned.count and not self._is_silence_news(video):
                self._videos.pop()
            raise

    def _is_silence_news(self, video: Video) -> bool:
        """Whether a source that broke off with no events still gets an empty, valid output."""
        overwrites = self._replaceable and files.as_path(self._target or "").exists()
        return video.live and video.position > 0 and not overwrites

    def _can_grow(self, video: Video) -> bool:
        if self._target and files.is_remote(self._target):  # objects cannot be appended to
            return False
        if self._format in _SORTED:
            return self._replaceable or (video.live and not self._headings)
        return self._format in ("text", "jsonl")

    def _needs_sorting(self) -> bool:
        return self._replaceable and self._format in _SORTED

    def _piece(self, video: _Captioned, number: int, event: Event) -> str:
        if self._format == "jsonl":
            return formats.jsonl_line(video.source.id, event)
        if self._format == "csv":
            header = formats.CSV_HEADER if self._growing is None else ""
            return header + formats.csv_row(video.source.name, event)
        if self._format == "srt":
            return formats.srt_cue(number, event)
        if self._format == "vtt":
            return (formats.VTT_HEADER if number == 1 else "") + formats.vtt_cue(event)
        heading = f"{formats.one_line(video.video.name)}\n" if self._headings else ""
        return (heading if number == 1 else "") + formats.text_line(event)

    def _append(self, text: str) -> None:
        if self._growing is None:
            self._growing = self._open_in_place()
        with tqdm.external_write_mode():
            self._growing.write(_encoded(text))
            self._growing.flush()
        if self._target and self._replaceable:  # so that even a killed run can be run again
            self._written.update(_encoded(text))
            outputs.remember(self._target, self._kind, self._written.hexdigest())

    def _open_in_place(self) -> IO[bytes]:
        if self._target is None:
            return sys.stdout.buffer
        os.makedirs(os.path.dirname(self._target) or ".", exist_ok=True)
        mode = "wb" if self._replaceable else "ab"
        return self._held.enter_context(open(self._target, mode))

    def _write_whole(self) -> None:
        with ExitStack() as held:
            whole: IO[bytes] = sys.stdout.buffer
            if self._target is not None:
                whole = held.enter_context(outputs.writing(self._target, self._kind))
            for part in self._parts():
                whole.write(_encoded(part))
            whole.flush()

    def _parts(self) -> Iterator[str]:
        first = self._videos[0]
        if self._format == "json":
            yield formats.to_json({video.source.id: video.events for video in self._videos})
        elif self._format == "csv":
            yield formats.to_csv((video.source.name, video.events) for video in self._videos)
        elif self._format == "vtt":
            yield formats.to_vtt(first.events)
        elif self._format == "srt":
            yield formats.to_srt(first.events)
        elif self._format == "chapters":
            yield formats.to_chapters(first.events, first.seconds)
        elif first.preview:
            webm = first.preview.finish(first.seconds)
            title = os.path.basename(first.video.name) or first.video.name
            references = [video.events_within(first.seconds) for video in first.references]
            yield from page_parts(title, webm, first.seconds, first.events, references)
        else:
            for video in self._videos:
                for number, event in enumerate(video.events, 1):
                    yield self._piece(video, number, event)


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # file names need not be Unicode
