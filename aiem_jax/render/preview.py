"""A small copy of a video that every browser plays: VP9 and Opus in WebM, under a fixed size."""

import itertools
import logging
import tempfile
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Self

import av
import numpy as np
from av.audio.stream import AudioStream
from av.video.stream import VideoStream

from aiem_jax.errors import AiemError
from aiem_jax.media.pictures import Display
from aiem_jax.media.sound import NoSoundError, Sound
from aiem_jax.media.video import Video

log = logging.getLogger(__name__)

MAX_BYTES = 64 << 20
LONGEST_SIDE = 640
FRAME_RATE = 15
MAX_SOUND_SECONDS = 2 * 3600  # by then sound takes a third of the bytes
_FULL_RATE_SECONDS = 30 * 60  # about how long MAX_BYTES lasts at the full frame rate
_SAMPLE_RATE = 48_000
_VP9 = {"crf": "36", "b": "0", "deadline": "realtime", "cpu-used": "8", "lag-in-frames": "0"}


class Preview:
    """Made before the video is read. A live source is recorded as it passes; a file is read again.

    Quality is constant, and frames are left out whenever the bytes so far are ahead of their
    share, so a long video plays at a lower frame rate and none is cut short.
    """

    def __init__(self, video: Video | Sound) -> None:
        self._video = video
        self._folder = tempfile.TemporaryDirectory(prefix="aiem-preview-")
        self._path = Path(self._folder.name) / "preview.webm"
        self._container = av.open(str(self._path), "w")
        self._pictures: VideoStream | None = None
        self._sound: _Sound | None = None
        self._last: av.VideoFrame | None = None
        self._next_slot = 0  # in frames at FRAME_RATE
        self._bytes = 0
        if isinstance(video, Video) and video.live:
            video.on_frame = self._record

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._folder:
            self._container.close()

    def finish(self, seconds: float) -> Path:
        """The finished file, of the first `seconds`. It lasts as long as the `with` block."""
        if not self._video.live:
            self._read_again(seconds)
        elif isinstance(self._video, Video):
            self._video.on_frame = None
        if self._pictures is None or self._last is None:
            raise AiemError(f"{self._video.name} gave no picture to put on the page")
        last_slot = round(seconds * FRAME_RATE) - 1
        if last_slot >= self._next_slot:  # or the player would stop before the timeline does
            self._encode(self._last, last_slot)
        self._mux(self._pictures.encode())
        if self._sound:
            self._mux(self._sound.until(seconds) + self._sound.stream.encode())
        self._container.close()
        return self._path

    def _record(self, seconds: float, frame: av.VideoFrame, display: Display) -> None:
        self._offer(seconds, frame, display, share=seconds / (seconds + _FULL_RATE_SECONDS))

    def _read_again(self, seconds: float) -> None:
        log.info("making the page's preview of %s", self._video.name)
        step = (1 + seconds // _FULL_RATE_SECONDS) / FRAME_RATE
        times = itertools.takewhile(lambda t: t == 0 or t < seconds, itertools.count(0, step))
        with Video(self._video.source, self._video.timeout) as video:
            for frame, display in video.on_display(times):
                if self._pictures is None:
                    self._add_picture_stream(display.shape(frame))
                    if video.is_file and seconds <= MAX_SOUND_SECONDS:
                        self._sound = _Sound.of(video, self._container)
                self._offer(video.position, frame, display, video.position / max(seconds, 1e-3))
                if self._sound:
                    self._mux(self._sound.until(video.position))

    def _add_picture_stream(self, shape: tuple[int, int]) -> VideoStream:
        stream = self._container.add_stream("libvpx-vp9", FRAME_RATE, options=dict(_VP9))
        scale = min(1.0, LONGEST_SIDE / max(shape))
        codec = stream.codec_context
        codec.height, codec.width = (max(2, round(side * scale / 2) * 2) for side in shape)
        codec.gop_size = 4 * FRAME_RATE
        stream.codec_context.colorspace = 6  # BT.601, as converted; players would guess otherwise
        self._pictures = stream
        return stream

    def _offer(self, seconds: float, frame: av.VideoFrame, display: Display, share: float) -> None:
        slot = int(seconds * FRAME_RATE + 0.01)
        # The rest of the limit is for the last frame and the container's own bytes.
        if slot < self._next_slot or self._bytes > MAX_BYTES * (0.02 + 0.88 * share):
            return
        stream = self._pictures or self._add_picture_stream(display.shape(frame))
        pixels = display.picture(frame, (stream.codec_context.height, stream.codec_context.width))
        rgb = av.VideoFrame.from_numpy_buffer(pixels, "rgb24")
        self._encode(rgb.reformat(format="yuv420p", dst_colorspace="ITU601", threads=1), slot)

    def _encode(self, frame: av.VideoFrame, slot: int) -> None:
        assert self._pictures
        frame.pts, frame.time_base = slot, Fraction(1, FRAME_RATE)
        self._last, self._next_slot = frame, slot + 1
        self._mux(self._pictures.encode(frame))

    def _mux(self, packets: list[av.Packet]) -> None:
        self._bytes += sum(packet.size for packet in packets)
        self._container.mux(packets)


class _Sound:
    """A file's sound, encoded a piece at a time to stay in step with the pictures."""

    def __init__(self, pieces: Iterator[np.ndarray], stream: AudioStream) -> None:
        self.stream, self._pieces, self._samples = stream, pieces, 0

    @classmethod
    def of(cls, video: Video, target: av.container.OutputContainer) -> Self | None:
        pieces = _samples(video)
        first = next(pieces, None)
        if first is None:
            return None
        stream = target.add_stream("libopus", _SAMPLE_RATE, layout="mono")
        stream.codec_context.bit_rate = 24_000
        return cls(itertools.chain([first], pieces), stream)

    def until(self, seconds: float) -> list[av.Packet]:
        packets = []
        while self._samples < seconds * _SAMPLE_RATE:
            if (piece := next(self._pieces, None)) is None:
                break
            frame = av.AudioFrame.from_ndarray(piece[None], "flt", "mono")
            frame.sample_rate, frame.pts = _SAMPLE_RATE, self._samples
            self._samples += frame.samples
            packets += self.stream.encode(frame)
        return packets


def _samples(video: Video) -> Iterator[np.ndarray]:
    try:
        with Sound(video.source, video.timeout) as sound:
            yield from sound.samples(_SAMPLE_RATE)
    except NoSoundError:
        return
    except AiemError as error:
        log.warning("the page's preview lacks some or all of the sound: %s", error)
