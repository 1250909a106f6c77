"""A frame rate for what states none: a folder of frames, or a raw stream.

It travels with the path, as `PATH::5fps`, so that whatever opens the path again has it too.
"""

import os
import re

from aiem_jax.errors import AiemError
from aiem_jax.platform.files import PathLike

LEAST_FPS, MOST_FPS = 0.001, 1000
_WITH_RATE = re.compile(r"(.+)::(\d+(?:\.\d+)?)fps", re.S)


def with_rate(path: PathLike, fps: float | None) -> str:
    return os.fsdecode(path) if fps is None else f"{os.fsdecode(path)}::{checked(fps):.9f}fps"


def split_rate(path: PathLike) -> tuple[str, float | None]:
    match = _WITH_RATE.fullmatch(os.fsdecode(path))
    return (match[1], checked(float(match[2]))) if match else (os.fsdecode(path), None)


def checked(fps: float) -> float:
    if not LEAST_FPS <= fps <= MOST_FPS:
        raise AiemError(f"--fps must be from {LEAST_FPS} to {MOST_FPS}, not {fps:g}")
    return fps
