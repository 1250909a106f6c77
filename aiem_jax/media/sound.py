"""The sound of a file, pipe or URL: mono samples on the same clock as its pictures."""

import itertools
import logging
from collections.abc import Callable, Iterator
from typing import Self

import av
import numpy as np
from av.container import InputContainer
from av.stream import Discard, Disposition

from aiem_jax.errors import AiemError
from aiem_jax.media.decoding import (
    CLOCK_RESET_SECONDS,
    DENSE,
    LEAST_LEAD_SECONDS,
    MAX_FILE_HOURS,
    CutOffError,
)
from aiem_jax.media.repeats import Repeats
from aiem_jax.media.sources import Opener, Source, is_http, is_live, is_local_file, naming_errors
from aiem_jax.media.waiting import Pace, WallClock, Watchdog

log = logging.getLogger(__name__)

_JITTER_SECONDS = 0.1  # timestamps that are off by less are taken to be rounded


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
        self.recorded = (
            opener.recorded
        )  # the URL of a finite file, which is `live` but no broadcast
        self.stated_seconds = 0 if self.live else (self._container.duration or 0) / av.time_base
        still = Disposition.attached_pic | Disposition.timed_thumbnails
        videos = [video for video in self._container.streams.video if not video.disposition & still]
        self._pictures = videos[0] if videos else None
        self._timeline = _Timeline(self._container, self._pictures)

    def _main_track(self) -> av.AudioStream:
        tracks = self._container.streams.audio
        plain = any(t.codec_context and t.codec_context.name.startswith("pcm") for t in tracks)
        if self._opener.cut_off or (self._opener.final_zeros and not plain):  # or it is silence
            raise AiemError(f"{self.name} is cut off: its download or copy is unfinished")
        if not tracks:
            raise NoSoundError(f"{self.name} has no sound track")
        known = [track for track in tracks if track.codec_context is not None]
        if not known:
            raise AiemError(f"{self.name} has sound in a codec that FFmpeg cannot decode")
        return max(known, key=lambda track: bool(track.disposition & Disposition.default))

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
        self.end = max(self.position, self._timeline.shown)

    def _pieces(self, rate: int) -> Iterator[np.ndarray]:
        resampler, form, reached = av.AudioResampler(), None, 0.0
        for frame in self._begun or self._frames():
            gap = self._timeline.seconds_of(frame, reached) - reached
            if (gap if self.live else reached + gap) > MAX_FILE_HOURS * 3600:
                raise AiemError(f"{self.name} is longer than the limit of {MAX_FILE_HOURS} hours")
            if gap < -_JITTER_SECONDS:  # the samples have run ahead of their timestamps
                continue
            if gap > _JITTER_SECONDS:
                missing = round(gap * rate)
                for done in range(0, missing, rate):
                    yield np.zeros(min(rate, missing - done), np.float32)
                reached += missing / rate
            if form != (frame.format.name, frame.layout.name, frame.sample_rate):
                form = (frame.format.name, frame.layout.name, frame.sample_rate)
                resampler = av.AudioResampler("flt", "mono", rate)
            reached += frame.samples / frame.sample_rate
            frame.pts = None
            for piece in resampler.resample(frame):
                yield np.nan_to_num(piece.to_ndarray()[0], posinf=0, neginf=0)
        if form is None:
            raise NoSoundError(f"{self.name} has no sound that can be decoded")

    def _frames(self) -> Iterator[av.AudioFrame]:
        warned = False
        for packet in self._packets():
            try:
                yield from self._track.decode(packet)
            except av.FFmpegError:
                if self.position and not warned:  # joining a stream midway is no damage
                    warned = True
                    log.warning("%s has damaged sound, which is left out", self.name)

    def _packets(self) -> Iterator[av.Packet]:
        """The pictures' packets are read too: they keep the time while there is no sound."""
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
            if packet.stream is self._track:
                yield packet
            else:
                self._timeline.note_picture(packet)


class _Timeline:
    """Turns the sound's timestamps into seconds from time 0, which is that of `Video`."""

    def __init__(self, container: InputContainer, pictures: av.VideoStream | None) -> None:
        self._may_reset = av.format.Flags.ts_discont in av.format.Flags(container.format.flags)
        self._first_picture = None  # these three are in seconds on the container's clock
        self._last_picture: float | None = None
        self._origin: float | None = None
        self.shown = 0.0  # how long the pictures so far last
        if pictures and pictures.start_time is not None and pictures.time_base:
            self._first_picture = float(pictures.start_time * pictures.time_base)
        elif not pictures and container.duration and not self._may_reset:
            self._origin = 0.0  # a track that was copied out of a video keeps its delay

    def note_picture(self, packet: av.Packet) -> None:
        if packet.dts is None:
            return
        seconds = float(packet.dts * packet.time_base)
        if self._first_picture is None:
            self._first_picture = seconds
        if (
            self._last_picture is not None
            and 0 < seconds - self._last_picture <= CLOCK_RESET_SECONDS
        ):
            self.shown += seconds - self._last_picture
        self._last_picture = seconds

    def seconds_of(self, frame: av.AudioFrame, reached: float) -> float:
        """When a frame starts, given when the sound before it ended."""
        if frame.pts is None or frame.time_base is None:
            return reached
        stamp = float(frame.pts * frame.time_base)
        if self._origin is None:
            pictures = stamp if self._first_picture is None else self._first_picture
            self._origin = stamp if pictures - stamp >= LEAST_LEAD_SECONDS else pictures
        seconds, expected = stamp - self._origin, max(reached, self.shown)
        went_back = reached > 0 and seconds < reached - 1
        if went_back or (self._may_reset and seconds > expected + CLOCK_RESET_SECONDS):
            seconds = expected  # a new clock, as where two recordings were joined
            self._origin = stamp - seconds
        return seconds
