"""Writes sound files, and videos with sound, from 16 kHz samples."""

from fractions import Fraction

import av
import numpy as np

from tests.videos import numbered

RATE = 16_000


def silence(seconds):
    return np.zeros(round(seconds * RATE), np.float32)


def babble(seconds):
    """A tone that swells four times a second, as syllables do."""
    times = np.arange(round(seconds * RATE)) / RATE
    swell = 0.22 + 0.18 * np.cos(2 * np.pi * 4 * times)
    return (swell * np.sin(2 * np.pi * 440 * times)).astype(np.float32)


def write_sound(target, parts, codec=None, *, pictures=(), format=None, rate=RATE, layout="mono"):
    """`parts` are samples, or {seconds: samples}. `pictures` are the times of a video's frames."""
    parts = parts if isinstance(parts, dict) else {0: parts}
    with av.open(target if hasattr(target, "write") else str(target), "w", format) as container:
        track = container.add_stream(codec or container.default_audio_codec, rate, layout=layout)
        packets = []
        if len(pictures):
            video = container.add_stream("libx264", 2, options={"preset": "ultrafast"})
            video.width, video.height = 80, 48
            for seconds in pictures:
                frame = av.VideoFrame.from_ndarray(numbered(0), "rgb24")
                frame.pts, frame.time_base = round(seconds * 2), Fraction(1, 2)
                packets += video.encode(frame)
            packets += video.encode()
        for start, samples in parts.items():
            for first in range(0, len(samples), 1024):
                piece = np.zeros((1, 1024), np.float32)
                piece[0, : len(samples) - first] = samples[first : first + 1024]
                frame = av.AudioFrame.from_ndarray(piece, "flt", "mono")
                frame.sample_rate, frame.time_base = RATE, Fraction(1, RATE)
                frame.pts = round(start * RATE) + first
                packets += track.encode(frame)
        packets += track.encode()
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return target


def loud_spans(samples):
    """[start, end] of each stretch that is not silent, in seconds."""
    times = np.flatnonzero(np.abs(samples) > 0.1) / RATE
    runs = np.split(times, np.flatnonzero(np.diff(times) > 0.5) + 1)
    return np.array([[run[0], run[-1]] for run in runs if len(run)])
