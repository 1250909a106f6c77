"""The Python calls that `commands.py` times. They are public ones, so an older checkout has them.

    python benchmarks/commands_python.py caption|stream MODEL CLIP TIMES

It captions the clip so many times, or streams its frames so many times over, and prints JSON.
"""

import json
import statistics
import sys
import time
from collections.abc import Iterator

import av
import numpy as np

STREAM_FPS = 5


def main(call: str, model: str, clip: str, times: int) -> None:
    marks = [time.perf_counter()]
    from aiem_jax import Captioner

    captioner = Captioner.load(model)
    marks.append(time.perf_counter())

    def camera() -> Iterator[tuple[float, np.ndarray]]:
        with av.open(clip) as container:
            skip = round(float(container.streams.video[0].average_rate or 25) / STREAM_FPS) or 1
            frames = enumerate(container.decode(video=0))
            pictures = [frame.to_ndarray(format="rgb24") for n, frame in frames if n % skip == 0]
        for repeat in range(times):
            for number, picture in enumerate(pictures, repeat * len(pictures)):
                yield number / STREAM_FPS, picture
            marks.append(time.perf_counter())

    if call == "stream":
        list(captioner.stream(camera()))
    else:
        for _ in range(times):
            captioner.caption(clip)
            marks.append(time.perf_counter())
    load, first, *later = np.diff(marks).tolist()
    figures = {"load": load, "first_clip": first}
    if later:
        figures["later_clip"] = statistics.median(later[len(later) // 2 :])
    print(json.dumps(figures))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3], int(sys.argv[4]))
