"""Finds each annotated video's file, or its feature files, in the user's folders."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from etils import epath

from aiem_jax.annotations.ids import match_ids
from aiem_jax.errors import AiemError, some_of
from aiem_jax.platform.files import PathLike, absolute, children

_ENDINGS = "3gp avi flv gif m2ts m4v mkv mov mp4 mpeg mpg mts mxf ogv ts webm wmv"
VIDEO_SUFFIXES = frozenset(f".{ending}" for ending in _ENDINGS.split())
FEATURE_SUFFIXES = frozenset((".npy", ".npz"))
DEEPEST = 8  # folders below the one that the user names


@dataclass(frozen=True)
class Found:
    files: dict[str, tuple[str, ...]]  # by video id: its video, or one file for each stream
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


def _by_stem(folder: PathLike, suffixes: Collection[str]) -> dict[str, list[str]]:
    if not absolute(folder).is_dir():
        raise AiemError(f"{folder} is not a folder")
    paths = defaultdict(list)
    for path in walk(absolute(folder), suffixes):
        paths[path.stem].append(os.fspath(path))
    return paths


def _pick(paths: Sequence[str], folder: PathLike) -> str:
    if not paths:
        raise AiemError(f"no file in {folder}")
    if len(paths) > 1:
        raise AiemError(f"more than one file has its name: {some_of(paths)}")
    return paths[0]


def _collect(
    ids: Collection[str], streams: Sequence[tuple[PathLike, str, dict[str, list[str]]]]
) -> tuple[dict[str, tuple[str, ...]], dict[str, str]]:
    files: dict[str, tuple[str, ...]] = dict.fromkeys(ids, ())
    problems = {}
    for folder, ending, paths in streams:
        stems = match_ids(ids, paths)
        for video in list(files):
            try:
                where = f"{folder} that ends in {ending}" if ending else folder
                files[video] += (_pick(paths[stems[video]] if video in stems else [], where),)
            except AiemError as error:
                problems[video] = str(error)
                del files[video]
    return files, problems


def find_videos(folder: PathLike, ids: Collection[str]) -> Found:
    paths = _by_stem(folder, VIDEO_SUFFIXES)
    # An id may also be a file's whole name.
    names = {os.path.basename(path): path for same in paths.values() for path in same}
    paths.update({name: [names[name]] for name in ids if name in names and name not in paths})
    return Found(*_collect(ids, [(folder, "", paths)]))


def find_features(folders: Sequence[PathLike], ids: Collection[str]) -> Found:
    """Each folder holds one or more streams: ID.npy, or ID_rgb.npy and ID_flow.npy."""
    spellings = {name for video in ids for name in (video, f"v_{video}", video.removeprefix("v_"))}
    streams = []
    for folder in folders:
        by_ending: dict[str, dict[str, list[str]]] = defaultdict(dict)
        for stem, paths in _by_stem(folder, FEATURE_SUFFIXES).items():
            cuts = [len(stem), *(at for at in range(len(stem) - 1, 0, -1) if stem[at] in "_-.")]
            cut = next((at for at in cuts if stem[:at] in spellings), None)
            if cut is not None:
                by_ending[stem[cut:]][stem[:cut]] = paths
        # An ending that only a few videos have is a stray file, and no stream.
        counts = Counter({ending: len(paths) for ending, paths in by_ending.items()})
        common = [ending for ending in sorted(counts) if 2 * counts[ending] > max(counts.values())]
        streams += [(folder, ending, by_ending[ending]) for ending in common or [""]]
    return Found(*_collect(ids, streams), tuple(ending for _, ending, _ in streams))
