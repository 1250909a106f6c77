"""Finds each annotated video's file, or its folder of frames, in the user's folder.

A folder's videos are known by their endings, which include cameras' own, such as `.insv` and
`.360`. A small `.LRV` or `.LRF` copy beside its video is passed over. A file with any other ending
is found if a table gives its whole name.
"""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from etils import epath

from aiem_jax.annotations.ids import (
    NUMBERED_SUFFIXES,
    VIDEO_SUFFIXES,
    find_matches,
    without_extension,
)
from aiem_jax.errors import AiemError
from aiem_jax.media import images
from aiem_jax.media.frame_folders import NEEDS_RATE, is_frame
from aiem_jax.media.rates import with_rate
from aiem_jax.platform.files import PathLike, absolute, children

NO_FILE = "no file in"  # starts the problem of a video that is not there
DEEPEST = 8  # levels of folders that are searched for videos
_UNFINISHED = frozenset((".part", ".crdownload"))
_PROXIES = (".lrf", ".lrv")  # the small copies that action cameras save beside their videos
_ONE_FORMAT = re.compile(r"(.+\])\.f[\w-]+$")  # yt-dlp's, before it merges picture and sound


@dataclass(frozen=True)
class Found:
    files: dict[str, tuple[str, ...]]  # by video id: its video, or an address for each stream
    problems: dict[str, str]  # by video id, for all the others
    streams: tuple[str, ...] = ()  # the feature files' name endings, such as "_rgb"


def walk(
    folder: epath.Path, suffixes: Collection[str] | None, depth: int = 0
) -> Iterator[epath.Path]:
    """The files with these endings, or with any."""
    for path in children(folder):
        if path.name.startswith("."):  # also macOS's ._NAME.mp4, which is no video
            continue
        if (not path.is_dir()) if suffixes is None else path.suffix.lower() in suffixes:
            yield path
        elif depth < DEEPEST and path.is_dir():
            yield from walk(path, suffixes, depth + 1)


def videos_below(folder: epath.Path, also: Collection[str] = ()) -> list[epath.Path]:
    """The videos, without the small copies of them, and the files that end in one of `also`."""

    def take(path: epath.Path) -> tuple[epath.Path, str]:  # GX010001.MP4 has GL010001.LRV
        return path.parent, re.sub(r"^G[A-Z](?=\d{6}$)", "", path.stem)

    paths = list(walk(folder, {*VIDEO_SUFFIXES, *NUMBERED_SUFFIXES, *also}))
    full = {take(path) for path in paths if path.suffix.lower() not in _PROXIES}
    return [p for p in paths if p.suffix.lower() not in _PROXIES or take(p) not in full]


def frame_folders(folder: epath.Path) -> list[epath.Path]:
    """Those that hold numbered pictures, this one included."""
    return sorted({path.parent for path in walk(folder, images.SUFFIXES) if is_frame(path)})


def find_videos(folder: PathLike, ids: Collection[str], fps: float | None = None) -> Found:
    """`fps` is the rate of folders of frames, and of raw streams."""
    root = absolute(folder)
    if not root.is_dir():
        raise AiemError(f"{folder} is not a folder")
    listed = [os.fspath(p.relative_to(root)) for p in videos_below(root, _UNFINISHED)]
    videos = {name for name in listed if without_extension(name) != name}
    others = [os.path.splitext(name) for name in listed if name not in videos]
    unfinished = {stem for stem, ending in others if ending.lower() in _UNFINISHED}
    numbered = {
        root / stem: ending for stem, ending in others if ending.lower() in NUMBERED_SUFFIXES
    }
    stems = set(map(without_extension, videos))
    parts = {n for n in videos if (m := _ONE_FORMAT.match(without_extension(n))) and m[1] in stems}

    found: dict[str, tuple[str, ...]] = {}
    problems: dict[str, str] = {}

    def match(names: Iterable[str]) -> dict[str, epath.Path]:
        """For the ids that are still left."""
        left = [video for video in ids if video not in found and video not in problems]
        matches, ambiguous = find_matches(left, names, root.name)
        problems.update({id: f"more than one file fits: {why}" for id, why in ambiguous.items()})
        return {video: root / name for video, name in matches.items()}

    found |= {video: (with_rate(path, fps),) for video, path in match(videos - parts).items()}
    for video, path in match(os.fspath(stem.relative_to(root)) for stem in numbered).items():
        found[video] = (with_rate(f"{path}{numbered[path]}", fps),)
    if any(
        "." in video and video not in found for video in ids
    ):  # a whole name may end in anything
        names = (os.fspath(path.relative_to(root)) for path in walk(root, None) if path.suffix)
        for video, path in match(
            n for n in names if without_extension(n) == n or n.lower().endswith(_PROXIES)
        ).items():
            found[video] = (with_rate(path, fps),)
    for video, path in match(unfinished).items():
        problems[video] = f"the download of {path} has not finished"
    folders = frame_folders(root) if len(found) + len(problems) < len(ids) else []
    for video, path in match(os.fspath(f.relative_to(root)) for f in folders).items():
        if fps is None:
            problems[video] = f"{path} {NEEDS_RATE}"
        else:
            found[video] = (with_rate(path, fps),)
    missing = {video: f"{NO_FILE} {folder}" for video in ids if video not in found}
    return Found({video: found[video] for video in ids if video in found}, missing | problems)
