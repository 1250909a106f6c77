"""From a sound track's packets to mono samples, on the same clock as the pictures."""

import collections
import logging
from collections.abc import Callable, Iterable, Iterator

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition

from aiem_jax.errors import AiemError
from aiem_jax.media.clocks import CLOCK_RESET_SECONDS, LEAST_LEAD_SECONDS, MAX_FILE_HOURS

log = logging.getLogger(__name__)

_JITTER_SECONDS = 0.1  # timestamps that are off by less are taken to be rounded


def main_track(container: InputContainer) -> av.AudioStream | None:
    """The one that a player would play, of those that can be decoded."""
    known = (track for track in container.streams.audio if track.codec_context is not None)
    return max(known, key=lambda track: bool(track.disposition & Disposition.default), default=None)


class Samples:
    """Takes the packets of one sound track, and those of its pictures, in the file's order."""

    def __init__(
        self,
        container: InputContainer,
        track: av.AudioStream,
        pictures: av.VideoStream | None,
        name: str,
        live: bool,
    ) -> None:
        self.track, self.name, self.live = track, name, live
        self.timeline = _Timeline(container, pictures)
        self.reached = 0.0  # seconds
        self._resampler, self._form = av.AudioResampler(), ("", "", 0)
        self._has_warned = False

    def frames(self, packet: av.Packet) -> list[av.AudioFrame]:
        """A picture's packet has none, but it keeps the time while there is no sound."""
        if packet.stream is not self.track:
            self.timeline.note_picture(packet)
            return []
        try:
            return self.track.decode(packet)
        except av.FFmpegError:
            if self.reached and not self._has_warned:  # joining a stream midway is no damage
                self._has_warned = True
                log.warning("%s has damaged sound, which is left out", self.name)
            return []

    def pieces(self, frame: av.AudioFrame, rate: int) -> Iterator[np.ndarray]:
        """float32 [N] each. Silence stands in for any gap before the frame."""
        gap = self.timeline.seconds_of(frame, self.reached) - self.reached
        if (gap if self.live else self.reached + gap) > MAX_FILE_HOURS * 3600:
            raise AiemError(f"{self.name} is longer than the limit of {MAX_FILE_HOURS} hours")
        if gap < -_JITTER_SECONDS:  # the samples have run ahead of their timestamps
            return
        if gap > _JITTER_SECONDS:
            missing = round(gap * rate)
            for done in range(0, missing, rate):
                yield np.zeros(min(rate, missing - done), np.float32)
            self.reached += missing / rate
        if self._form != (form := (frame.format.name, frame.layout.name, frame.sample_rate)):
            self._resampler, self._form = av.AudioResampler("flt", "mono", rate), form
        self.reached += frame.samples / frame.sample_rate
        frame.pts = None
        for piece in self._resampler.resample(frame):
            yield np.nan_to_num(piece.to_ndarray()[0], posinf=0, neginf=0)


class SoundTap:
    """The sound of a source that can be read only once, heard as its pictures are read.

    Another thread may fetch the pictures far ahead, so each one's sound waits here for its turn.
    """

    def __init__(self, samples: Samples) -> None:
        self.samples = samples
        self._waiting: collections.deque[list[av.Packet]] = collections.deque()
        self._listener: tuple[Callable[[np.ndarray], None], int] | None = None

    def listen(self, listener: Callable[[np.ndarray], None], rate: int) -> None:
        """Without a listener, the sound is never decoded."""
        self._listener = listener, rate

    def pictures(self, packets: Iterable[av.Packet]) -> Iterator[av.Packet]:
        """Of both tracks' packets. The sound before each picture is kept."""
        group: list[av.Packet] = []
        for packet in packets:
            group.append(packet)
            if packet.stream is not self.samples.track:
                self._waiting.append(group)
                group = []
                yield packet

    def heard(self, pictures: Iterable[av.Packet]) -> Iterator[av.Packet]:
        """Passes on those of `pictures`. One that has been left out takes its sound with it."""
        for picture in pictures:
            while (group := self._waiting.popleft())[-1] is not picture:
                pass
            if self._listener:
                listener, rate = self._listener
                for frame in (frame for packet in group for frame in self.samples.frames(packet)):
                    for piece in self.samples.pieces(frame, rate):
                        listener(piece)
            yield picture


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
        if (stamp := packet.pts if packet.dts is None else packet.dts) is None:
            return
        seconds = float(stamp * packet.time_base)
        # If a stream's first pictures have no decoding times, FFmpeg gives them the sound's start.
        is_misstated = self._last_picture is None and packet.dts is None and not packet.is_discard
        if self._first_picture is None or is_misstated:
            self._first_picture = seconds
        step = 0.0 if self._last_picture is None else seconds - self._last_picture
        if step < 0 and packet.dts is None:  # it is only shown out of order
            return
        if 0 < step <= CLOCK_RESET_SECONDS:
            self.shown += step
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
