"""Finds each annotated video's feature streams: in files of its own, or in files of many videos."""

import itertools
import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from etils import epath

from aiem_jax.annotations.ids import bare_id, download_id, find_matches
from aiem_jax.errors import AiemError, some_of
from aiem_jax.media import arrays, features
from aiem_jax.media.library import NO_FILE, Found, walk
from aiem_jax.platform.files import PathLike, absolute

_SPLIT_WORDS = re.compile(r"train(ing)?|val(id|idation)?|test(ing)?|dev|eval|\d+")
log = logging.getLogger(__name__)

Stream = dict[str, list[str]]  # the addresses under each name that may be a video's id
Cut = Callable[[str], tuple[str, str] | None]


class _Item(NamedTuple):
    """A file, or a part of one, that is named after a video."""

    address: str
    name: str  # the video's, with the folders or groups above it
    ending: str  # such as "_rgb"
    place: str = ""  # in a file of many videos: what the file and the groups above it are called


def find_features(sources: Sequence[PathLike], ids: Collection[str]) -> Found:
    """Each source, a folder or a file of many videos, holds one or more streams."""
    addresses: dict[str, tuple[str, ...]] = dict.fromkeys(ids, ())
    problems: dict[str, str] = {}
    endings, side_files = [], []
    for source in sources:
        streams, passed_over = _streams_in(source, _cutter(ids))
        side_files += passed_over
        for ending, stream in streams.items():
            endings.append(ending)
            names, ambiguous = find_matches(ids, stream)
            missing = f"{NO_FILE} {source}" + (f" that ends in {ending}" if ending else "")
            for video in ids:
                same = stream[names[video]] if video in names else []
                if len(same) == 1:
                    addresses[video] += (same[0],)
                else:
                    several = f"more than one file has its name: {some_of(same)}"
                    problems.setdefault(video, several if same else ambiguous.get(video, missing))
    found = {video: own for video, own in addresses.items() if video not in problems}
    for own in itertools.islice(found.values(), 1):
        _report(own, side_files)
    return Found(found, problems, tuple(endings))


def _cutter(ids: Collection[str]) -> Cut:
    """Cuts a name such as `v_ID_rgb` into the longest id and an ending, if it starts with one."""

    def spelled(name: str) -> str:
        return bare_id(f"{name}.npy").rpartition("/")[2]  # any extension of its own stays

    known = {spelled(spelling) for video in ids for spelling in (video, bare_id(video))}

    def cut(name: str) -> tuple[str, str] | None:
        for at in [len(name), *(at for at in range(len(name) - 1, 0, -1) if name[at] in "_-.")]:
            if spelled(name[:at]) in known or download_id(name[:at]) in known:
                return name[:at], name[at:]
        return None

    return cut


def _streams_in(source: PathLike, cut: Cut) -> tuple[dict[str, Stream], list[str]]:
    """The streams by their endings, and a side file for each ending that is no stream."""
    root = absolute(source)
    if not root.exists():
        raise AiemError(f"{source} does not exist")
    suffixes = arrays.SUFFIXES | arrays.PICKLE_SUFFIXES
    paths = list(walk(root, suffixes)) if root.is_dir() else [root]
    readable = [path for path in paths if path.suffix.lower() in arrays.SUFFIXES]
    pickles = [path for path in paths if path.suffix.lower() in arrays.PICKLE_SUFFIXES]
    if not readable and not pickles:
        raise AiemError(f"{source} holds no {', '.join(sorted(arrays.SUFFIXES))} file")
    by_ending: dict[str, Stream] = defaultdict(lambda: defaultdict(list))
    for item in list(_own_files(root, readable, cut)) or _parts_of_files(readable, cut):
        by_ending[item.ending][item.name].append(item.address)
    side = {ending for ending, stream in by_ending.items() if _holds_side_files(stream)}
    if pickles and side == by_ending.keys():
        raise arrays.pickles_error(source)
    # If nothing else is there, reading the side files gives the best message.
    counts = {e: len(by_ending[e]) for e in by_ending.keys() - side or by_ending}
    # An ending that only a few videos have is a stray file, and no stream.
    common = [ending for ending in sorted(counts) if 2 * counts[ending] > max(counts.values())]
    others = [min(by_ending[ending].values())[0] for ending in sorted(by_ending.keys() - common)]
    others += [os.fspath(path) for path in pickles[:1] if not path.with_suffix(".npz").exists()]
    return {ending: by_ending[ending] for ending in common or [""]}, others


def _own_files(root: epath.Path, paths: Sequence[epath.Path], cut: Cut) -> Iterator[_Item]:
    for path in paths:
        if parts := cut(path.stem):
            folders = path.relative_to(root).parts[:-1]
            yield _Item(os.fspath(path), "/".join((*folders, parts[0])), parts[1])


def _parts_of_files(paths: Sequence[epath.Path], cut: Cut) -> list[_Item]:
    """Files or groups with different videos are shards. With the same ones, they are streams."""
    items = set()
    for path in (path for path in paths if path.suffix.lower() != ".npy"):
        for groups in (name.split("/") for name in arrays.names_in(os.fspath(path))):
            for depth, group in enumerate(groups):
                if parts := cut(group):
                    words = re.findall(r"[^\W_]+", " ".join((path.stem, *groups[:depth])))
                    place = "_".join(w for w in words if not _SPLIT_WORDS.fullmatch(w.lower()))
                    address = f"{path}::{'/'.join(groups[: depth + 1])}"
                    items.add(
                        _Item(address, "/".join((*groups[:depth], parts[0])), parts[1], place)
                    )
                    break
    videos = Counter((bare_id(item.name).rpartition("/")[2], item.ending) for item in items)
    places = {item.place for item in items}
    if len(items) < 1.5 * len(videos) or len(places) == 1:
        return sorted(items)
    words_by_position = zip(*(place.split("_") for place in places), strict=False)
    shared = len(list(itertools.takewhile(lambda words: len(set(words)) == 1, words_by_position)))
    return sorted(
        item._replace(ending="_" + "_".join(item.place.split("_")[shared:]) + item.ending)
        for item in items
    )


def _holds_side_files(stream: Stream) -> bool:
    """Whether its files hold only such things as an extractor's frame rate and timestamps."""
    try:
        return not any(
            features.is_matrix(array) and not features.is_timing(array)
            for addresses in itertools.islice(stream.values(), 8)
            for array in arrays.read(addresses[0])
        )
    except AiemError:  # a damaged file is reported with its video
        return False


def _report(addresses: Sequence[str], side_files: Sequence[str]) -> None:
    try:
        found = [array for address in addresses for array in arrays.read(address)]
    except AiemError:
        return
    is_stream = [features.is_matrix(a) and not features.is_timing(a) for a in found]
    if streams := [str(array) for array in itertools.compress(found, is_stream)]:
        others = [str(a) for a, kept in zip(found, is_stream, strict=True) if not kept]
        others += side_files
        passed = f". Passed over: {some_of(others)}" if others else ""
        line = f"Features of the first video: {some_of(streams, 8)}{passed}"
        log.info(line.replace(f" {os.getcwd()}/", " "))
