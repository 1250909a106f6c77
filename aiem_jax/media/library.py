"""Finds each annotated video's file, or its folder of frames, in the user's folder."""

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from etils import epath

from aiem_jax.annotations.ids import VIDEO_SUFFIXES, find_matches, without_extension
from aiem_jax.errors import AiemError
from aiem_jax.media import images
from aiem_jax.media.frame_folders import NEEDS_RATE, is_frame
from aiem_jax.media.rates import with_rate
from aiem_jax.platform.files import PathLike, absolute, children

NO_FILE = "no file in"  # starts the problem of a video that is not there
DEEPEST = 8  # folders below the one that the user names
_UNFINISHED = frozenset((".part", ".crdownload"))
_ONE_FORMAT = re.compile(r"(.+\])\.f[\w-]+$")  # yt-dlp's, before it merges picture and sound


@dataclass(frozen=True)
class Found:
    files: dict[str, tuple[str, ...]]  # by video id: its video, or an address for each stream
    problems: dict[str, str]  # by video id, for all the others
    streams: tuple[str, ...] = ()  # the feature files' name endings, such as "_rgb"


def walk(folder: epath.Path, suffixes: Collection[str], depth: int = 0) -> Iterator[epath.Path]:
    for path in children(folder):
        if path.name.startswith("."):  # also macOS's ._NAME.mp4, which is no video
            continue
        if path.suffix.lower() in suffixes:
            yield path
        elif depth < DEEPEST and path.is_dir():
            yield from walk(path, suffixes, depth + 1)


def find_videos(folder: PathLike, ids: Collection[str], fps: float | None = None) -> Found:
    """`fps` is the rate of folders of frames, and of raw streams."""
    root = absolute(folder)
    if not root.is_dir():
        raise AiemError(f"{folder} is not a folder")
    videos, unfinished, of_frames = set(), set(), set()
    for path in walk(root, VIDEO_SUFFIXES | _UNFINISHED | images.SUFFIXES):
        name = os.fspath(path.relative_to(root))
        if path.suffix.lower() in VIDEO_SUFFIXES:
            videos.add(name)
        elif path.suffix.lower() in _UNFINISHED:
            unfinished.add(name.removesuffix(path.suffix))
        elif "/" in name and is_frame(path):
            of_frames.add(os.path.dirname(name))
    stems = set(map(without_extension, videos))
    parts = {n for n in videos if (m := _ONE_FORMAT.match(without_extension(n))) and m[1] in stems}

    found: dict[str, tuple[str, ...]] = {}
    problems: dict[str, str] = {}
    for names in (videos - parts, of_frames, unfinished):  # each for the ids that are still left
        left = [video for video in ids if video not in found and video not in problems]
        matches, ambiguous = find_matches(left, names, root.name)
        problems |= {video: f"more than one file fits: {why}" for video, why in ambiguous.items()}
        for video, name in matches.items():
            if names is unfinished:
                problems[video] = f"the download of {root / name} has not finished"
            elif names is of_frames and fps is None:
                problems[video] = f"{root / name} {NEEDS_RATE}"
            else:
                found[video] = (with_rate(root / name, fps),)
    missing = {video: f"{NO_FILE} {folder}" for video in ids if video not in found}
    return Found({video: found[video] for video in ids if video in found}, missing | problems)
