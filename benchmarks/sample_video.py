"""Long videos for the benchmarks, made by repeating a short one."""

import tempfile
from pathlib import Path

import av

from aiem_jax.platform import files


def write_repeated(clip: Path, times: int, path: Path) -> None:
    """Copies the clip's packets, so nothing is encoded again."""
    with files.replacing(path) as scratch, av.open(str(scratch), "w", "mp4") as out:
        with av.open(str(clip)) as source:
            stream = out.add_stream_from_template(source.streams.video[0])
            length = source.streams.video[0].duration or 0
        for repeat in range(times):
            with av.open(str(clip)) as source:
                for packet in source.demux(video=0):
                    if packet.pts is not None and packet.dts is not None:  # the last one is empty
                        packet.pts += repeat * length
                        packet.dts += repeat * length
                        packet.stream = stream
                        out.mux(packet)


def sample_video() -> Path:
    """Five minutes of 720p H.264 at 30 frames a second, made once: a moving test pattern."""
    path = Path(files.cache_folder() / "benchmarks" / "five_minutes_720p.mp4")
    if not path.exists():
        with tempfile.TemporaryDirectory() as folder:
            _write_pattern(clip := Path(folder) / "pattern.mp4")
            write_repeated(clip, 10, path)
    return path


def _write_pattern(path: Path) -> None:
    source = "testsrc2=size=1280x720:rate=30:duration=30"
    with av.open(str(path), "w") as out, av.open(source, format="lavfi") as pattern:
        options = {"preset": "veryfast", "b": "3M"}
        stream = out.add_stream("libx264", 30, options, width=1280, height=720)
        for frame in pattern.decode(video=0):
            frame.pict_type = av.video.frame.PictureType.NONE
            out.mux(stream.encode(frame))
        out.mux(stream.encode())
