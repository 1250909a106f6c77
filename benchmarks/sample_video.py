"""The video that the reading and streaming benchmarks share."""

from pathlib import Path
from typing import Any

import av

from aiem_jax.platform import files


def sample_video() -> Path:
    """Five minutes of 720p H.264 at 30 frames a second, made once: a moving test pattern."""
    path = Path(files.cache_folder() / "benchmarks" / "five_minutes_720p.mp4")
    if not path.exists():
        # One clip is encoded, and its packets are written ten times over.
        options = {"preset": "veryfast", "b": "3M"}
        with files.replacing(path) as scratch, av.open(str(scratch), "w", "mp4") as out:
            stream = out.add_stream("libx264", 30, options, width=1280, height=720)
            with av.open("testsrc2=size=1280x720:rate=30:duration=30", format="lavfi") as pattern:
                packets = []
                for frame in pattern.decode():
                    frame.pict_type = av.video.frame.PictureType.NONE
                    packets += stream.encode(frame)
            encoded: list[Any] = [
                (bytes(p), p.pts, p.dts, p.is_keyframe, p.time_base)
                for p in packets + stream.encode()
            ]
            for repeat in range(10):
                for data, pts, dts, is_keyframe, time_base in encoded:
                    packet, shift = av.Packet(data), round(30 * repeat / time_base)
                    packet.pts, packet.dts, packet.time_base = pts + shift, dts + shift, time_base
                    packet.is_keyframe, packet.stream = is_keyframe, stream
                    out.mux(packet)
    return path
