"""Chooses the packets that must be decoded for the wanted pictures to come out bit for bit."""

import bisect
import itertools
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

import av
from av.video.codeccontext import VideoCodecContext

_WINDOW = 24  # packets; codecs show a frame at most 16 places from where they store it
_MAX_HELD_BYTES = 32 << 20  # past this, decode rather than hope for a keyframe
_MAX_HELD_PACKETS = 4096
# Decoding from any keyframe of these gives the same pictures as decoding from the start.
_CLEAN_KEYFRAMES = {"hevc", "vp8", "vp9", "libdav1d", "mpeg2video", "mpeg4", "mjpeg", "prores"}
_H264_IDR = 5

Skip = Literal["DEFAULT", "NONREF", "ALL"]


class Step(NamedTuple):
    """A packet for the decoder, or None to empty it, and what the decoder may leave out."""

    packet: av.Packet | None
    skip: Skip = "DEFAULT"


class Wanted:
    """Increasing, possibly endless times, of which only those near the reader are held."""

    def __init__(self, times: Iterable[float]) -> None:
        self._times = iter(times)
        self._held: list[float] = []

    def first_from(self, start: float) -> float:
        while not self._held or self._held[-1] < start:
            self._held.append(next(self._times, math.inf))
        return self._held[bisect.bisect_left(self._held, start)]

    def forget_before(self, start: float) -> None:
        del self._held[: bisect.bisect_left(self._held, start)]


def needed_steps(
    packets: Iterator[av.Packet],
    codec: VideoCodecContext,
    wanted: Wanted,
    seconds: Callable[[int], float | None],
) -> Iterator[Step]:
    """Leaves out what lies between a wanted frame and the last keyframe before the next one.

    That is a seek, made by dropping packets, so it needs no index and cannot land wrongly. In
    H.264 it also skips unwanted frames that no others refer to. `seconds` turns a timestamp into
    the time of the video, and gives None until the first frame is out.
    """
    is_h264 = codec.name == "h264"
    # Interlaced H.264 may spread one picture over two packets.
    unwanted: Skip = "NONREF" if is_h264 and codec.field_order <= 1 else "DEFAULT"
    held: list[av.Packet] = []
    held_bytes, dropped = 0, False
    for packet, shown, cuts_off_none in _marked(packets, wanted, seconds):
        if held and packet.is_keyframe and cuts_off_none and _starts_afresh(packet, codec):
            if codec.name in ("h264", "hevc"):  # keyframes carry settings that later ones may use
                yield from (Step(old, "ALL") for old in held if old.is_keyframe)
            held, held_bytes, dropped = [], 0, True
        held.append(packet)
        held_bytes += packet.size
        if shown or held_bytes > _MAX_HELD_BYTES or len(held) > _MAX_HELD_PACKETS:
            if dropped:
                yield Step(None)
            yield from (Step(old, unwanted) for old in held[:-1])
            yield Step(packet)
            held, held_bytes, dropped = [], 0, False


def _marked(
    packets: Iterator[av.Packet], wanted: Wanted, seconds: Callable[[int], float | None]
) -> Iterator[tuple[av.Packet, bool, bool]]:
    """Each packet; whether it is on display at a wanted time; and whether a keyframe's leading
    frames, which are stored after it but shown before it, are all unwanted."""
    ahead = deque(itertools.islice(packets, _WINDOW))
    nearby = deque((_shown_at(packet) for packet in ahead), maxlen=2 * _WINDOW)
    while ahead:
        packet = ahead.popleft()
        for coming in itertools.islice(packets, 1):
            ahead.append(coming)
            nearby.append(_shown_at(coming))
        pts = packet.pts or 0
        start = seconds(pts)
        if start is None:
            yield packet, True, False
            continue
        tick = float(packet.time_base)
        stop = start + (min((t for t in nearby if t > pts), default=math.inf) - pts) * tick
        earliest = start + (min(pts, *nearby) - pts) * tick
        wanted.forget_before(earliest - 1)
        cuts_off_none = False
        if packet.is_keyframe:
            leading = min((_shown_at(later) for later in ahead), default=pts)
            cuts_off_none = wanted.first_from(start + (leading - pts) * tick) >= start
        # The margin covers rounding: decoding a frame too many is harmless.
        time = wanted.first_from(start - 1e-6)
        # After the last time, the next frame tells the caller that it can stop reading.
        yield packet, time < stop + 1e-6 or time == math.inf, cuts_off_none


def _shown_at(packet: av.Packet) -> float:
    return math.inf if packet.is_discard or packet.pts is None else packet.pts


def _starts_afresh(keyframe: av.Packet, codec: VideoCodecContext) -> bool:
    if codec.name != "h264":
        return codec.name in _CLEAN_KEYFRAMES
    # H.264 also calls it a keyframe where the picture only heals over the frames that follow.
    data, settings = bytes(keyframe), codec.extradata or b""
    if len(settings) < 5 or settings[0] != 1:  # start codes, not lengths
        return any(unit and unit[0] & 31 == _H264_IDR for unit in data.split(b"\0\0\1")[1:])
    offset, length_bytes = 0, (settings[4] & 3) + 1
    while offset + length_bytes < len(data):
        if data[offset + length_bytes] & 31 == _H264_IDR:
            return True
        offset += length_bytes + int.from_bytes(data[offset : offset + length_bytes])
    return False
