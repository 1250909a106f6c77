"""The sound of a file, pipe or URL: mono samples on the same clock as its pictures."""

import itertools
from collections.abc import Callable, Iterator
from typing import Self

import av
import numpy as np
from av.stream import Discard, Disposition

from aiem_jax.errors import AiemError
from aiem_jax.media.decoding import DENSE, CutOffError
from aiem_jax.media.repeats import Repeats
from aiem_jax.media.samples import Samples, main_track
from aiem_jax.media.sources import Opener, Source, is_http, is_live, is_local_file, naming_errors
from aiem_jax.media.waiting import Pace, WallClock, Watchdog


class NoSoundError(AiemError):
    """The source opens, and has no sound track."""


class Sound:
    """The open sound track of a path, "-" for standard input, a URL or a binary file.

    It can be read once. Waiting `timeout` seconds for it raises StalledError.
    """

    def __init__(
        self, source: Source, timeout: float = 30.0, *, follows: "Sound | None" = None
    ) -> None:
        self._opener = opener = Opener(source, timeout)
        self.source, self.name, self.timeout = source, opener.name, timeout
        self.live = is_live(source)
        self.position = 0.0  # seconds given out so far
        self.end: float | None = None  # of sound and pictures, once `samples` has run into it
        self.on_position: Callable[[float], None] | None = None
        self.clock = WallClock()  # when a live source's sound came
        self.ends_at_drop = False  # if set, a live source that fails midway just ends,
        self.dropped: str | None = None  # and this says why
        self._repeats: Repeats = follows._repeats if follows else Repeats()
        self._begun: Iterator[av.AudioFrame] | None = None
        self._watchdog = None if is_local_file(source) else Watchdog(self.name, timeout)
        try:
            self._container = self._watchdog.call(opener.open) if self._watchdog else opener.open()
            self._track = self._main_track()
        except BaseException:
            self.close()
            raise
        self.recorded = opener.recorded  # a finite file's URL, which is `live` but no broadcast
        self.stated_seconds = 0 if self.live else (self._container.duration or 0) / av.time_base
        still = Disposition.attached_pic | Disposition.timed_thumbnails
        videos = [video for video in self._container.streams.video if not video.disposition & still]
        self._pictures = videos[0] if videos else None
        self._samples = Samples(self._container, self._track, self._pictures, self.name, self.live)

    def _main_track(self) -> av.AudioStream:
        tracks = self._container.streams.audio
        plain = any(t.codec_context and t.codec_context.name.startswith("pcm") for t in tracks)
        if self._opener.cut_off or (self._opener.final_zeros and not plain):  # or it is silence
            raise AiemError(f"{self.name} is cut off: its download or copy is unfinished")
        if not tracks:
            raise NoSoundError(f"{self.name} has no sound track")
        if (track := main_track(self._container)) is None:
            raise AiemError(f"{self.name} has sound in a codec that FFmpeg cannot decode")
        return track

    def close(self) -> None:
        if self._watchdog:
            self._opener.abandon()
            self._watchdog.finish(self._opener.close)
        else:
            self._opener.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def again(self) -> Self:
        """A new connection to the same URL."""
        return type(self)(self.source, self.timeout, follows=self)

    def await_first(self) -> None:
        """Waits for a live source's first sound, and keeps it for `samples`."""
        assert self._watchdog
        with naming_errors(self.name):
            if (first := next(frames := self._frames(), None)) is None:
                raise NoSoundError(f"{self.name} has no sound that can be decoded")
        self._begun = itertools.chain([first], frames)
        self.clock.latest = self._watchdog.arrived

    def samples(self, rate: int) -> Iterator[np.ndarray]:
        """Pieces of float32 [N], from time 0 on. Silence stands in wherever the track has a gap."""
        pace, given = Pace(self.name), 0
        try:
            with naming_errors(self.name):
                for piece in self._pieces(rate):
                    given += len(piece)
                    self.position = given / rate
                    if self.on_position:
                        self.on_position(self.position)
                    if self.live and self._watchdog:
                        pace.reached(self.position, self._watchdog.waited)
                        if not self.recorded:
                            self.clock.note(self.position, self._watchdog.arrived)
                    yield piece
        except AiemError as error:
            if not (given and self.ends_at_drop):
                raise
            self.dropped = str(error)
        self.end = max(self.position, self._samples.timeline.shown)

    def _pieces(self, rate: int) -> Iterator[np.ndarray]:
        frame = None
        for frame in self._begun or self._frames():
            yield from self._samples.pieces(frame, rate)
        if frame is None:
            raise NoSoundError(f"{self.name} has no sound that can be decoded")

    def _frames(self) -> Iterator[av.AudioFrame]:
        return (frame for packet in self._packets() for frame in self._samples.frames(packet))

    def _packets(self) -> Iterator[av.Packet]:
        wanted = [self._track, self._pictures] if self._pictures else [self._track]
        for stream in self._container.streams:
            if stream not in wanted:
                stream.discard = Discard.all
        dense = all(s.codec_context and DENSE.match(s.codec_context.name) for s in wanted)
        holes, first_place = self._opener.holes if dense else [], None
        packets = self._opener.packets(self._container, *wanted)
        if self._watchdog:
            packets = self._watchdog.ahead(packets) if self.live else self._watchdog.each(packets)
        for packet in self._repeats.without(packets) if is_http(self.source) else packets:
            if packet.pos is not None:  # a header may reserve room with zeros
                first_place = packet.pos if first_place is None else first_place
                if any(first_place < hole < packet.pos for hole in holes):
                    raise CutOffError(self.name, self.position)
            yield packet
