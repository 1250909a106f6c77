"""Writes small videos whose every frame shows its own number."""

import io
from fractions import Fraction

import av
import numpy as np
from PIL import Image

BITS = 10


def numbered(number, width=80, height=48):
    """uint8 [height, width, 3]: the number in stripes, below red at left and blue at right."""
    picture = np.zeros((height, width, 3), np.uint8)
    picture[: height // 2, : width // 2] = (200, 40, 40)
    picture[: height // 2, width // 2 :] = (40, 40, 200)
    stripes = (number >> (np.arange(width) * BITS // width)) & 1
    picture[height // 2 :] = (30 + 190 * stripes)[None, :, None]
    return picture


def number_of(picture):
    """The number in a picture from `numbered`, at any size."""
    height, width, _ = picture.shape
    middles = ((np.arange(BITS) + 0.5) * width / BITS).astype(int)
    return int(((picture[height * 3 // 4, middles, 1] > 125) << np.arange(BITS)).sum())


def write_video(
    target,
    pictures=20,
    *,
    fps=10,
    times=None,
    codec=None,
    pix_fmt="yuv420p",
    options=None,
    format=None,
    container_options=None,
    audio=False,
    prepare=None,
):
    """Writes uint8 [H, W, 3] pictures, or that many numbered ones, and returns the target.

    `times` are the frames' seconds, if not 0, 1 / fps, ... `prepare(container, stream)` may change
    either before anything is written.
    """
    if isinstance(pictures, int):
        pictures = [numbered(number) for number in range(pictures)]
    pictures = list(pictures)
    codec = codec or ("libvpx-vp9" if str(target).lower().endswith(".webm") else "libx264")
    name = target if hasattr(target, "write") else f"file:{target}"
    with av.open(name, "w", format, container_options=container_options) as container:
        stream = container.add_stream(codec, fps, options=options)
        stream.height, stream.width, _ = pictures[0].shape
        stream.pix_fmt = pix_fmt
        stream.codec_context.thread_count = 1
        tick = 1 / Fraction(fps) if times is None else Fraction(1, 1000)
        stream.codec_context.time_base = tick
        sound = (
            container.add_stream("libopus" if "vp" in codec else "aac", 48000) if audio else None
        )
        if prepare:
            prepare(container, stream)
        for index, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24").reformat(
                format=pix_fmt, dst_color_range=stream.codec_context.color_range or None
            )
            frame.pts = index if times is None else round(times[index] * 1000)
            frame.time_base = tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if sound:
            write_tone(container, sound, len(pictures) / fps)
    return target


def write_frames(folder, pattern, numbers):
    folder.mkdir(parents=True, exist_ok=True)
    for index, number in enumerate(numbers):
        Image.fromarray(numbered(index)).save(folder / pattern.format(number))
    return folder


def write_tone(container, stream, seconds):
    wave = np.sin(np.arange(int(seconds * 48000), dtype=np.float32) * 0.05)[None] / 4
    frame = av.AudioFrame.from_ndarray(wave, "fltp", "mono")
    frame.sample_rate, frame.pts = 48000, 0
    container.mux(stream.encode(frame))
    container.mux(stream.encode())


class Unseekable(io.RawIOBase):
    """Collects what a program would write to a pipe."""

    def __init__(self):
        self.data = bytearray()

    def writable(self):
        return True

    def write(self, data):
        self.data += data
        return len(data)


def streamed(pictures=20, format="mpegts", **settings):
    """The bytes of a video written to a pipe: no index, and no duration in the header."""
    return bytes(write_video(Unseekable(), pictures, format=format, **settings).data)
