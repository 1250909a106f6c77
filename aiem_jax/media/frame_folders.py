"""A folder of numbered pictures, read as a video at a given rate."""

import itertools
import math
import re
import statistics
from collections.abc import Iterator

import av
import numpy as np
from etils import epath

from aiem_jax.errors import AiemError
from aiem_jax.media import images
from aiem_jax.media.decoding import Timed
from aiem_jax.media.pictures import Display
from aiem_jax.media.skipping import Wanted
from aiem_jax.platform import files

NEEDS_RATE = "is a folder of frames, which have no times: give their rate with --fps"
_NUMBER = re.compile(r"\d+")


def is_frame(path: epath.Path) -> bool:
    """A cover or a thumbnail has no number."""
    numbered = _NUMBER.search(path.stem) and not path.name.startswith(".")
    return bool(numbered) and path.suffix.lower() in images.SUFFIXES - {".gif"}


def frame_files(folder: files.PathLike) -> list[epath.Path]:
    """In the order of their numbers, so 10.jpg follows 9.jpg."""
    paths = filter(is_frame, files.children(files.absolute(folder)))
    frames = sorted(([int(n) for n in _NUMBER.findall(path.stem)], path) for path in paths)
    if not frames:
        raise AiemError(f"{folder} is a directory, and holds no numbered pictures")
    kinds = {_NUMBER.sub("0", path.name): path.name for _, path in frames}
    if len(kinds) > 1:
        one, other = list(kinds.values())[:2]
        raise AiemError(f"{folder} holds more than one series of frames, as {one} and {other} show")
    counting = [own for own in zip(*(n for n, _ in frames), strict=True) if len(set(own)) > 1]
    if len(counting) == 1:  # several numbers are a time of day, or seconds with a fraction
        steps = [after - before for before, after in itertools.pairwise(counting[0])]
        if max(steps) > 1.5 * statistics.median_low(steps):
            last = frames[steps.index(max(steps))][1].name
            raise AiemError(f"{folder} lacks frames after {last}, so later times would be wrong")
    return [path for _, path in frames]


class FrameFolder:
    def __init__(self, folder: str, fps: float | None) -> None:
        self.display = Display()
        self._paths = frame_files(folder)
        if fps is None:
            raise AiemError(f"{folder} {NEEDS_RATE}")
        self._fps, self.end = fps, len(self._paths) / fps

    def frames(self, wanted: Wanted) -> Iterator[Timed]:
        """Those on display at the wanted times. The others are not opened."""
        for index, path in enumerate(self._paths):
            start = index / self._fps
            wanted.forget_before(start - 1)
            if (time := wanted.first_from(start - 1e-6)) == math.inf:
                return
            if time < start + 1 / self._fps + 1e-6:
                try:
                    pixels = np.array(images.upright(path.read_bytes()))
                except (images.BrokenImageError, OSError) as error:
                    raise AiemError(f"{path} cannot be read: {error}") from None
                yield start, av.VideoFrame.from_numpy_buffer(pixels, "rgb24")
