"""How fast a model captions 720p, and whether time and memory stay flat on a long stream.

    .venv/bin/python benchmarks/streaming.py MODEL VIDEO

VIDEO is played in a loop for the long stream, so give one of the kind that the model knows. Needs
Linux for the memory figures.
"""

import argparse
import itertools
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sample_video import sample_video

from aiem_jax import Captioner
from aiem_jax.media.video import Video, duration

FPS = 4
MINUTES = (6, 60)


def whole_command(model: str) -> None:
    """Start-up and compiling included."""
    video, started = sample_video(), time.perf_counter()
    command = [sys.executable, "-m", "aiem_jax", "caption", model, str(video)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    seconds = time.perf_counter() - started
    assert status == 0, "aiem caption failed"
    speed, megabytes = duration(video) / seconds, usage.ru_maxrss / 1e3
    print(f"720p file: {seconds:.1f} s, {speed:.1f}x real time, {megabytes:.0f} MB at most")


def long_stream(model: str, path: str) -> None:
    with Video(path) as video:
        pictures = list(video.frames((n / FPS for n in range(60 * FPS)), 224))
    marks = []  # at each minute of video: the clock, and resident megabytes

    def camera() -> Iterator[tuple[float, np.ndarray]]:
        for number, picture in zip(range(MINUTES[-1] * 60 * FPS + 1), itertools.cycle(pictures)):
            if number % (60 * FPS) == 0:
                pages = int(Path("/proc/self/statm").read_text().split()[1])
                marks.append((time.perf_counter(), pages * os.sysconf("SC_PAGE_SIZE") / 1e6))
            yield number / FPS, picture

    events = sum(1 for _ in Captioner.load(model).stream(camera()))
    for minute in MINUTES:  # over the five minutes before it; the very first holds the compiling
        seconds = np.median(np.diff([clock for clock, _ in marks[minute - 5 : minute + 1]]))
        print(
            f"after {minute} minutes: {seconds:.2f} s a minute of video, {marks[minute][1]:.0f} MB"
        )
    print(f"{events} events")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("video", metavar="VIDEO")
    args = parser.parse_args()
    whole_command(args.model)
    long_stream(args.model, args.video)


if __name__ == "__main__":
    main()
