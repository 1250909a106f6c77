"""The one video reader: pictures by time, from files, pipes, URLs and Python.

Time 0 is at the first picture, or at the sound if that begins 0.2 s or more earlier. Frames are
chosen by their timestamps, so variable rates work. If an MPEG-TS clock goes back or jumps by over
60 s, time carries on.

Of several video streams, the default one is read, or else the largest. A motion photo gives its
moving track, also from a JPEG. Local playlists are refused.
"""

import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Self, cast

import av
import numpy as np
from av.container import InputContainer

from aiem_jax.errors import AiemError
from aiem_jax.media.decoding import Arrays, CutOffError, FrameDecoder, Timed
from aiem_jax.media.frame_folders import FrameFolder
from aiem_jax.media.pictures import Display
from aiem_jax.media.rates import checked, split_rate, with_rate
from aiem_jax.media.repeats import Repeats
from aiem_jax.media.samples import SoundTap
from aiem_jax.media.skipping import Wanted
from aiem_jax.media.sources import (
    Opener,
    Source,
    is_http,
    is_live,
    is_local_file,
    is_path,
    is_url,
    name_of,
    naming_errors,
)
from aiem_jax.media.waiting import Pace, StalledError, WallClock, Watchdog
from aiem_jax.platform.files import PathLike, absolute

__all__ = ["Source", "StalledError", "Video", "duration", "scan"]

TOLERANCE = 1e-4  # seconds; absorbs rounding in timestamps, and is far less than any frame lasts

Reader = FrameDecoder | Arrays | FrameFolder


class Video:
    """An open source: a path, "-" for standard input, a URL, a binary file, or an iterable of
    (seconds, uint8 [H, W, 3]) pairs. Waiting `timeout` seconds for it raises StalledError.

    `fps` is the rate of a folder of frames or of a raw stream. Other sources have their own times.
    """

    def __init__(
        self,
        source: Source,
        timeout: float = 30.0,
        fps: float | None = None,
        *,
        follows: "Video | None" = None,  # the last connection to this URL, which is not repeated
    ) -> None:
        if not timeout > 0:
            raise AiemError(f"the timeout must be more than 0 seconds, not {timeout}")
        self.fps = None if fps is None else checked(fps)
        if is_path(source):
            path, own = split_rate(cast(PathLike, source))
            self.fps = self.fps or own
            source = with_rate(path, self.fps) if self.fps else source
        self.source, self.timeout = source, timeout
        self.name = name_of(source)
        self.live = is_live(source)  # anything but a seekable file
        self.urgent = self.live  # if not, a model may read ahead before it gives an event
        self.end: float | None = None  # known once `frames` has run into it
        self.position = 0.0  # the time of the last picture given out
        # Observers: of each new position, and of each decoded frame (if live, that is every one).
        self.on_position: Callable[[float], None] | None = None
        self.on_frame: Callable[[float, av.VideoFrame, Display], None] | None = None
        self.clock = WallClock()  # if live: when its frames came
        self.ends_at_drop = False  # if set, a live source that fails midway just ends,
        self.dropped: str | None = None  # and this says why
        self._repeats: Repeats = follows._repeats if follows else Repeats()
        self._begun: Iterator[Timed] | None = None
        self._open()

    def _open(self) -> None:
        source: Any = self.source
        self._opener = Opener(source, self.timeout)
        self._watchdog = None if is_local_file(source) else Watchdog(self.name, self.timeout)
        self._used = False
        self._reader: Reader
        try:
            if is_path(source) and _is_folder(self.name, self.fps):
                self._reader = FrameFolder(self.name, self.fps)
            elif source == "-" or is_path(source) or is_url(source) or hasattr(source, "read"):
                self._reader = self._decoder()
            else:
                assert self._watchdog
                self._reader = Arrays(self._watchdog.each(iter(source)), self.name)
        except BaseException:
            self.close()
            raise

    def _decoder(self) -> FrameDecoder:
        opener = self._opener

        def opened() -> InputContainer:
            return self._watchdog.call(opener.open) if self._watchdog else opener.open()

        container = opened()
        if opener.cut_off or opener.final_zeros:
            trial, is_whole = None, False
            with suppress(AiemError):  # whatever else is wrong with it follows from that
                trial = FrameDecoder(container, opener, self.live, self._fetched, self.fps)
                trial.scan()
                is_whole = not opener.cut_off and trial.may_end_in(opener.final_zeros)
            if not is_whole:
                raise CutOffError(self.name, trial.reached if trial else 0)
            container = opened()
        return FrameDecoder(container, opener, self.live, self._fetched, self.fps)

    def _fetched(self, packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
        if not self._watchdog:
            return packets
        if not self.live:
            return self._watchdog.each(packets)
        packets = self._watchdog.ahead(packets)
        return self._repeats.without(packets) if is_http(self.source) else packets

    @property
    def recorded(self) -> bool:
        """Whether it is the URL of a finite video, which is `live` but no camera."""
        return self._opener.recorded

    @property
    def is_file(self) -> bool:
        """Whether it has a path to a container, which may hold sound too."""
        return is_path(self.source) and isinstance(self._reader, FrameDecoder)

    @property
    def sound(self) -> SoundTap | None:
        """Its sound track, if it has one and is no file."""
        return self._reader.sound if isinstance(self._reader, FrameDecoder) else None

    def close(self) -> None:
        self._used = True
        if self._watchdog:
            self._opener.abandon()
            self._watchdog.finish(self._opener.close)
        else:
            self._opener.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def frames(self, times: Iterable[float], size: int | None) -> Iterator[np.ndarray]:
        """The upright picture on display at each time: uint8 [size, size, 3], or at display size.

        Times are seconds from the start. They increase and may be endless; the pictures stop
        at the first time that is not before the end of the video, and `end` is then set. Each
        call reads a file from its start. A live source can be read once.
        """
        return (picture for [picture] in self.pictures(times, [size]))

    def pictures(
        self, times: Iterable[float], sizes: Sequence[int | None]
    ) -> Iterator[list[np.ndarray]]:
        """As `frames`, with each picture at several sizes."""
        for frame, display in self.on_display(times):
            yield self.convert(frame, display, sizes)

    def convert(
        self, frame: av.VideoFrame, display: Display, sizes: Sequence[int | None]
    ) -> list[np.ndarray]:
        """What `on_display` gave, as a picture at each size."""
        shapes = [(size, size) if size else display.shape(frame) for size in sizes]
        with naming_errors(self.name):
            return [display.picture(frame, shape) for shape in shapes]

    def on_display(self, times: Iterable[float]) -> Iterator[tuple[av.VideoFrame, Display]]:
        """As `frames`, but not yet converted."""
        reader = self._unread()
        if self.live:
            decoded = self._begun or self._live_frames()
        elif isinstance(reader, FrameDecoder) and not reader.can_skip:
            decoded = reader.frames()
        else:
            assert not isinstance(reader, Arrays)
            times, planned = itertools.tee(times)
            decoded = reader.frames(Wanted(max(time, 0) + TOLERANCE for time in planned))
        pace = Pace(self.name)
        shown: av.VideoFrame | None = None
        shown_at, previous = -math.inf, -math.inf
        coming = None
        for time in times:
            if not time >= previous:
                raise ValueError(f"times must increase, but {time} follows {previous}")
            previous, time = time, max(time, 0)
            ended = False
            while shown_at < time - TOLERANCE:  # a frame right at the time needs no look ahead
                if coming is None:
                    if (coming := next(decoded, None)) is None:
                        ended = True
                        break
                    if self.on_frame:
                        self.on_frame(*coming, reader.display)
                if coming[0] > time + TOLERANCE:
                    break
                (shown_at, shown), coming = coming, None
            if shown is None or (ended and time >= reader.end - TOLERANCE):
                self.end = reader.end
                return
            self.position = time
            if self.on_position:
                self.on_position(time)
            if self.live and self._watchdog:
                pace.reached(time, self._watchdog.waited)
            yield shown, reader.display

    def again(self) -> Self:
        """A new connection to the same URL."""
        return type(self)(self.source, self.timeout, self.fps, follows=self)

    def await_first(self) -> None:
        """Waits for a live source's first frame, and keeps it for `frames`."""
        frames = self._live_frames()
        self._begun = itertools.chain([next(frames)], frames)

    def _live_frames(self) -> Iterator[Timed]:
        assert self._watchdog and not isinstance(self._reader, FrameFolder)
        has_begun = False
        try:
            for seconds, frame in self._reader.frames():
                has_begun = True
                self.clock.note(seconds, self._watchdog.arrived)
                yield seconds, frame
        except AiemError as error:
            if not (has_begun and self.ends_at_drop):
                raise
            self.dropped = str(error)

    def _unread(self) -> Reader:
        if self._used:
            if self.live:
                raise AiemError(f"{self.name} is live, and can be read only once")
            self.close()
            self._open()
        self._used = True
        return self._reader


def _is_folder(path: str, fps: float | None) -> bool:
    """Asking a bucket takes time, and is of no use without a rate."""
    return absolute(path).is_dir() if fps and path.startswith("gs://") else os.path.isdir(path)


def duration(path: PathLike) -> float:
    """The end of a file's video, in seconds from its start, whatever its header says."""
    return scan(path)[0]


def scan(path: PathLike) -> tuple[float, list[str]]:
    """The duration, and the corrections that the pictures get, such as "hdr"."""
    with Video(path) as video:
        reader = video._unread()
        return (
            (reader.scan(), reader.corrections)
            if isinstance(reader, FrameDecoder)
            else (reader.end, [])
        )
