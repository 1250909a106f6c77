"""Frames and their times, from a container's packets or from Python."""

import logging
import math
import re
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.stream import Discard

from aiem_jax.errors import AiemError
from aiem_jax.media.clocks import (
    CLOCK_RESET_SECONDS,
    LEAST_LEAD_SECONDS,
    MAX_FILE_HOURS,
    MAX_GAP_HOURS,
)
from aiem_jax.media.filters import is_hdr
from aiem_jax.media.pictures import Display
from aiem_jax.media.samples import Samples, SoundTap, main_track
from aiem_jax.media.skipping import Step, Wanted, needed_steps
from aiem_jax.media.sources import (
    MAX_PIXELS,
    Opener,
    check_size,
    is_path,
    main_stream,
    naming_errors,
)

log = logging.getLogger(__name__)

_LONE_FRAME_SECONDS = 0.04
# Codecs that never write long runs of zeros, as uncompressed and constant-rate ones do.
DENSE = re.compile("h26[34]|hevc|vp[89]|libdav1d|mpeg4|wm[av]|theora|flv|aac|mp3|opus|vorbis|e?ac3")
_UNCOMPRESSED = ("rawvideo", "r210", "r10k", "avrp", "yuv4", "v210")  # black may be all zeros
_LONGEST_SILENT_PACKET = 1 << 18  # bytes: a second of uncompressed stereo
_MOST_BLANK_PACKETS = 10  # so many are damage; more are a part that is missing

Timed = tuple[float, av.VideoFrame]  # seconds from the start


class CutOffError(AiemError):
    def __init__(self, name: str, seconds: float) -> None:
        super().__init__(
            f"{name} is cut off at {seconds:.1f} s: its download or copy is unfinished"
        )


class FrameDecoder:
    """One pass over a container's video."""

    def __init__(
        self,
        container: InputContainer,
        opener: Opener,
        live: bool,
        fetch: Callable[[Iterator[av.Packet]], Iterator[av.Packet]],
        fps: float | None,
    ) -> None:
        self.display = Display()
        self.corrections: list[str] = []  # what its first frame needs, beyond a plain conversion
        self._live = live
        self._name = name = opener.name
        stream = main_stream(container, name)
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
        raw = av.format.Flags.no_timestamps in flags or container.format.name.endswith("_pipe")
        if raw and not fps and not self._codec.framerate:  # FFmpeg would take it for 25
            raise AiemError(f"{name} is a still, or a raw stream with no frame rate: give --fps")
        self._counts_frames = bool(raw and fps)
        if raw and fps:
            self._tick, self._clock_may_reset = 1 / fps, False
        starts = [s.start_time * s.time_base for s in container.streams.audio if _is_timed(s)]  # type: ignore[operator]
        self._sound_start = float(min(starts, default=math.inf))
        self._is_mp4 = "mp4" in container.format.name
        self.can_skip = not (live or self._unordered or raw)  # skipping has to look ahead
        coded = [s.codec_context for s in (*container.streams.video, *container.streams.audio)]
        self._dense = self._clock_may_reset or all(c and DENSE.match(c.name) for c in coded)
        self._longest_packet = self._last_packet = 0  # bytes; the longest leaves out the last
        self._raw, self._has_sound = raw, bool(container.streams.audio)
        self._holes = opener.holes if self._dense and not self._is_mp4 else []
        self._first: int | None = None  # time 0; all four in ticks
        self._last: int | None = None
        self._last_length = 0
        self._slots: deque[int] = deque()  # if unordered: the times not yet given to a frame
        self._spanned = 0.0  # seconds
        self._damaged = False
        # A file's sound is read by opening the file again.
        track = main_track(container) if live or not is_path(opener.source) else None
        self.sound = SoundTap(Samples(container, track, stream, name, live)) if track else None
        for other in container.streams:
            if other is not stream and other is not track:
                other.discard = Discard.all
        self._rate = stream.guessed_rate
        self._pixel_shape = float(stream.sample_aspect_ratio or 1)
        # From here on, another thread may be using the container.
        if tap := self.sound:
            both = opener.packets(container, stream, tap.samples.track)
            self._packets = self._stamped(tap.heard(fetch(tap.pictures(both))))
        else:
            self._packets = self._stamped(fetch(opener.packets(container, stream)))

    @property
    def end(self) -> float:
        """When the last frame read so far stops being shown."""
        return self._seconds((self._last or 0) + self._last_length) or 0.0

    @property
    def reached(self) -> float:
        """How far the packets so far go, even if none has been decoded yet."""
        return max(self.end, self._spanned)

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
                self._start(pts, frame)
                yield 0.0, frame  # it also stands for any time in which there is only sound
            else:
                yield (pts - self._first) * self._tick, frame
        if self._first is None:
            raise AiemError(f"{self._name} holds no picture that can be decoded{self._hint()}")

    def scan(self) -> float:
        """The end, from the first frame and the other packets' timestamps."""
        self._codec.thread_type = "SLICE"
        next(self.frames())
        deque(self._packets, maxlen=0)
        return self.end

    def may_end_in(self, zeros: int) -> bool:
        """After `scan`: whether so many zeros may be a black frame, silence or stuffing."""
        # In a raw stream, any number of zeros becomes part of the last packet.
        longest = max(self._longest_packet, 0 if self._raw else self._last_packet)
        silence = _LONGEST_SILENT_PACKET if self._has_sound else 0
        return not zeros or (not self._dense and zeros <= max(2 * longest, silence))

    def _start(self, pts: int, frame: av.VideoFrame) -> None:
        """Time 0 is where a player starts: at the first picture, or at sound before it."""
        lead = pts * self._tick - self._sound_start
        most = CLOCK_RESET_SECONDS if self._clock_may_reset else MAX_GAP_HOURS * 3600
        late = LEAST_LEAD_SECONDS <= lead <= most
        self._first = pts - round(lead / self._tick) if late else pts
        self.display = Display.of(frame, self._pixel_shape)
        needs = {"late": late, "hdr": is_hdr(frame), "interlaced": frame.interlaced_frame}
        self.corrections = [name for name, needed in needs.items() if needed]

    def _hint(self) -> str:
        if self._live and self._is_mp4 and self._first is None:
            return " (an MP4 streams only if its index comes first: give it as a file)"
        return ""

    def _seconds(self, pts: int) -> float | None:
        return None if self._first is None else (pts - self._first) * self._tick

    def _stamped(self, packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
        """The packets, each with a timestamp on one unbroken clock."""
        rate = self._rate
        usual_length = max(1, round((1 / rate if rate else _LONE_FRAME_SECONDS) / self._tick))
        shift, last_dts = 0, None
        with naming_errors(self._name, self._hint):
            for packet in self._whole(packet for packet in packets if packet.size):
                self._longest_packet = max(self._longest_packet, self._last_packet)
                self._last_packet = packet.size
                if self._counts_frames:
                    packet.pts, packet.dts, packet.duration = None, None, 1
                end = (self._last or 0) + self._last_length
                dts = packet.dts
                pts = dts if self._unordered or packet.pts is None else packet.pts
                if self._clock_may_reset and None not in (dts, last_dts):
                    jump = (dts - last_dts) * self._tick  # type: ignore[operator]
                    if not 0 <= jump <= CLOCK_RESET_SECONDS:
                        shift = end - (pts or 0)
                last_dts = last_dts if dts is None else dts
                packet.pts = pts = end if pts is None else pts + shift
                if self._unordered:
                    packet.dts = pts
                if not packet.is_discard:
                    self._extend(pts, packet.duration or usual_length)
                yield packet

    def _whole(self, packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
        """Refuses a file with a part missing, which a downloader leaves as zeros."""
        if self._live:  # a stream may end anywhere
            yield from packets
            return
        hole, blank, reached, broken = None, 0, 0.0, False
        for packet in packets:
            place = packet.pos or 0
            if hole is None:  # a header may reserve room with zeros
                hole = min((at for at in self._holes if at > place), default=math.inf)
            if broken := self._is_blank(packet):
                blank += 1
            elif not blank and (hole == math.inf or 0 < place <= hole):
                reached = self.reached
            if place > hole or blank > _MOST_BLANK_PACKETS:
                raise CutOffError(self._name, reached)
            broken |= packet.is_corrupt
            yield packet
        if broken or (hole or math.inf) < math.inf:
            raise CutOffError(self._name, reached)

    def _is_blank(self, packet: av.Packet) -> bool:
        """Only MP4 is read by its index, and so gives zeros as if they were frames."""
        if not self._is_mp4 or self._codec.name in _UNCOMPRESSED:
            return False
        return not any(memoryview(packet))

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


def _is_timed(stream: av.stream.Stream) -> bool:
    return stream.start_time is not None and stream.time_base is not None


def _check_gap(seconds: float, name: str) -> None:
    if seconds > MAX_GAP_HOURS * 3600:
        raise AiemError(
            f"{name} has {seconds:,.0f} s between frames: the limit is {MAX_GAP_HOURS} hour"
        )
