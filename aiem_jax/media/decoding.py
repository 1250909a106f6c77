"""Frames and their times, from a container's packets or from Python."""

import logging
import math
from collections import deque
from collections.abc import Iterator
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.stream import Discard

from aiem_jax.errors import AiemError
from aiem_jax.media.pictures import Display
from aiem_jax.media.skipping import Step, Wanted, needed_steps
from aiem_jax.media.sources import MAX_PIXELS, check_size, main_stream, naming_errors
from aiem_jax.media.waiting import Watchdog

log = logging.getLogger(__name__)

MAX_FILE_HOURS = 100
MAX_GAP_HOURS = 1  # between two frames; more is a broken timestamp, and hours of futile work
_CLOCK_RESET_SECONDS = 60  # in broadcast formats, a longer jump is a new clock and not a pause
_LONE_FRAME_SECONDS = 0.04

Timed = tuple[float, av.VideoFrame]  # seconds from the first frame


class Decoder:
    """One pass over a container's video."""

    def __init__(
        self, container: InputContainer, name: str, live: bool, watchdog: Watchdog | None
    ) -> None:
        self.display = Display()
        self._name, self._live = name, live
        self._stream = stream = main_stream(container, name)
        self._codec = stream.codec_context
        self._codec.options = {"max_pixels": str(MAX_PIXELS)}
        self._codec.thread_type = "SLICE" if live else "AUTO"  # frame threads hold frames back
        if live and self._codec.name == "libdav1d":
            self._codec.options["max_frame_delay"] = "1"
        self._tick = float(stream.time_base or 1)
        flags = av.format.Flags(container.format.flags)
        self._clock_may_reset = av.format.Flags.ts_discont in flags
        # AVI and bare streams say when frames are decoded, and not when they are shown.
        self._unordered = av.format.Flags.no_timestamps in flags or (
            container.format.name == "avi" and self._codec.has_b_frames
        )
        if self._unordered:
            container.flags &= ~av.container.Flags.gen_pts.value  # type: ignore[operator]
        self._is_mp4 = "mp4" in container.format.name
        self.can_skip = not live and not self._unordered  # skipping has to look ahead
        self._first: int | None = None  # all four in ticks
        self._last: int | None = None
        self._last_length = 0
        self._slots: deque[int] = deque()  # if unordered: the times not yet given to a frame
        self._spanned = 0.0  # seconds
        self._damaged = False
        for other in container.streams:
            if other is not stream:
                other.discard = Discard.all
        packets = container.demux(stream)
        self._packets = self._stamped(watchdog.each(packets) if watchdog else packets)

    @property
    def end(self) -> float:
        """When the last frame read so far stops being shown."""
        return self._seconds((self._last or 0) + self._last_length) or 0.0

    def frames(self, wanted: Wanted | None = None) -> Iterator[Timed]:
        """Frames in order of display: all, or at least those on display at the wanted times."""
        if wanted is None:
            steps: Iterator[Step] = map(Step, self._packets)
        else:
            steps = needed_steps(self._packets, self._codec, wanted, self._seconds)
        for frame in self._decoded(steps):
            pts = self._next_slot(frame) if self._unordered else frame.pts
            if pts is None:
                continue
            if self._first is None:
                self._first = pts
                self.display = Display.of(frame, float(self._stream.sample_aspect_ratio or 1))
            yield (pts - self._first) * self._tick, frame
        if self._first is None:
            raise AiemError(f"{self._name} holds no picture that can be decoded{self._hint()}")

    def scan(self) -> float:
        """The end, from the first frame and the other packets' timestamps."""
        self._codec.thread_type = "SLICE"
        next(self.frames())
        deque(self._packets, maxlen=0)
        return self.end

    def _hint(self) -> str:
        if self._live and self._is_mp4 and self._first is None:
            return " (an MP4 streams only if its index comes first: give it as a file)"
        return ""

    def _seconds(self, pts: int) -> float | None:
        return None if self._first is None else (pts - self._first) * self._tick

    def _stamped(self, packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
        """The packets, each with a timestamp on one unbroken clock."""
        rate = self._stream.guessed_rate
        usual_length = max(1, round((1 / rate if rate else _LONE_FRAME_SECONDS) / self._tick))
        shift, last_dts, cut_off = 0, None, False
        with naming_errors(self._name, self._hint):
            for packet in packets:
                if not packet.size:
                    continue
                end = (self._last or 0) + self._last_length
                dts = packet.dts
                pts = dts if self._unordered or packet.pts is None else packet.pts
                if self._clock_may_reset and None not in (dts, last_dts):
                    jump = (dts - last_dts) * self._tick  # type: ignore[operator]
                    if not 0 <= jump <= _CLOCK_RESET_SECONDS:
                        shift = end - (pts or 0)
                last_dts = last_dts if dts is None else dts
                packet.pts = pts = end if pts is None else pts + shift
                if self._unordered:
                    packet.dts = pts
                if not packet.is_discard:
                    self._extend(pts, packet.duration or usual_length)
                cut_off = packet.is_corrupt
                yield packet
        if cut_off and not self._live:  # a stream may end anywhere
            raise AiemError(f"{self._name} is cut off: it ends in the middle of a frame")

    def _extend(self, pts: int, length: int) -> None:
        if self._last is not None and pts < self._last:
            if self._is_mp4:  # it stores the last frame's length with the last packet
                self._last_length = length
            return
        gap = 0 if self._last is None else (pts - self._last) * self._tick
        _check_gap(max(gap, length * self._tick), self._name)
        self._last, self._last_length = pts, length
        self._spanned += gap
        if not self._live and self._spanned > MAX_FILE_HOURS * 3600:
            raise AiemError(f"{self._name} is longer than the limit of {MAX_FILE_HOURS} hours")

    def _decoded(self, steps: Iterator[Step]) -> Iterator[av.VideoFrame]:
        for packet, skip in steps:
            self._codec.skip_frame = skip
            if packet is not None and self._unordered:
                self._slots.append(packet.pts or 0)
            yield from self._decode(packet)
            if packet is None:
                self._codec.flush_buffers()
        yield from self._decode(None)

    def _decode(self, packet: av.Packet | None) -> list[av.VideoFrame]:
        try:
            return self._codec.decode(packet)
        except av.FFmpegError:
            if self._first is not None and not self._damaged:  # joining midway is no damage
                self._damaged = True
                log.warning("%s has damaged frames, which are left out", self._name)
            return []

    def _next_slot(self, frame: av.VideoFrame) -> int | None:
        """The nth frame shown takes the nth packet's time, less the packets that gave no frame."""
        in_decoder = self._codec.reorder_depth + 1
        slots = self._slots
        while frame.dts is not None and len(slots) > in_decoder and slots[in_decoder] <= frame.dts:
            slots.popleft()
        return slots.popleft() if slots else None


class Arrays:
    """One pass over (seconds, uint8 [H, W, 3]) pairs."""

    def __init__(self, pairs: Iterator[Any], name: str) -> None:
        self.display = Display()
        self.end = 0.0  # the last frame is shown for as long as the one before it
        self._pairs, self._name = pairs, name

    def frames(self) -> Iterator[Timed]:
        first, last, length = None, 0.0, _LONE_FRAME_SECONDS
        for pair in self._pairs:
            seconds, pixels = self._checked(pair)
            first = seconds if first is None else first
            if seconds - first < last:
                raise AiemError(f"{self._name} went back in time, to {seconds:g} s")
            length, last = seconds - first - last or length, seconds - first
            _check_gap(length, self._name)
            self.end = last + length
            # Copied, because cameras fill one buffer again and again.
            yield last, av.VideoFrame.from_numpy_buffer(pixels.copy(), "rgb24")
        if first is None:
            raise AiemError(f"{self._name} is empty")

    def _checked(self, pair: Any) -> tuple[float, np.ndarray]:
        try:
            seconds, pixels = pair
            seconds, pixels = float(seconds), np.asarray(pixels)
        except (TypeError, ValueError):
            raise AiemError(f"{self._name} must give (seconds, picture) pairs") from None
        if not math.isfinite(seconds):
            raise AiemError(f"{self._name} gave the time {seconds}")
        if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:
            raise AiemError(
                f"{self._name} must give uint8 RGB pictures [height, width, 3], "
                f"not {pixels.dtype} {list(pixels.shape)}"
            )
        check_size(pixels.shape[1], pixels.shape[0], self._name)
        return seconds, pixels


def _check_gap(seconds: float, name: str) -> None:
    if seconds > MAX_GAP_HOURS * 3600:
        raise AiemError(
            f"{name} has {seconds:,.0f} s between frames: the limit is {MAX_GAP_HOURS} hour"
        )
