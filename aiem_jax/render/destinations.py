"""Decides which videos are captioned, under which ids, and where their captions go."""

import logging
import os
import sys
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from aiem_jax.annotations.ids import SOUND_SUFFIXES, as_path, without_extension
from aiem_jax.errors import AiemError
from aiem_jax.media import arrays
from aiem_jax.media.library import frame_folders, videos_below, walk
from aiem_jax.media.sources import from_file_url, is_live, is_path, name_of, stem_of
from aiem_jax.platform import files

log = logging.getLogger(__name__)

SUFFIXES = {
    "text": ".txt",
    "json": ".json",
    "jsonl": ".jsonl",
    "csv": ".csv",
    "vtt": ".vtt",
    "srt": ".srt",
    "chapters": ".chapters.txt",
    "html": ".html",
}
_HOLD_MANY_VIDEOS = ("text", "json", "jsonl", "csv")
_FEATURE_SUFFIXES = arrays.SUFFIXES | arrays.PICKLE_SUFFIXES


class Source(NamedTuple):
    path: str  # or a URL, or - for standard input
    id: str
    name: str  # for a table: its path with the extension, as far as needed to find it again

    @property
    def is_stream(self) -> bool:
        """Whether it may never come again, and so neither may its events."""
        return self.path == "-" or is_live(self.path)


def sources_of(
    arguments: Sequence[str], frames: bool = False, sounds: bool = False
) -> list[Source]:
    """A folder stands for every video below it, and their ids keep the folders in between.

    With `frames`, a folder of numbered pictures counts as a video. With `sounds`, a sound file
    counts too.
    """
    also = SOUND_SUFFIXES if sounds else ()
    found: list[tuple[str, str, bool]] = []  # the path, its name, and whether a folder gave it
    for argument in map(from_file_url, arguments):
        if is_path(argument) and (folder := files.as_path(argument)).is_dir():
            paths = [os.fspath(path) for path in videos_below(folder, also)]
            paths += map(os.fspath, frame_folders(folder) if frames else [])
            if not paths and sounds:
                raise AiemError(f"{argument} holds no videos and no sound files")
            if not paths:
                for path in walk(folder, _FEATURE_SUFFIXES):
                    _refuse_features(os.fspath(path))
                raise AiemError(f"{argument} holds no videos. Folders of frames need --fps")
            for path in paths:
                name = os.path.relpath(path, folder)
                found.append((path, files.absolute(path).name if name == "." else name, True))
        else:
            _refuse_features(argument)
            found.append((argument, os.path.basename(argument) if is_path(argument) else "", False))
    counts = Counter(name for _, name, _ in found)
    if alike := [path for path, name, _ in found if name and counts[name] > 1]:
        top = os.path.commonpath([os.path.dirname(os.path.abspath(path)) for path in alike])
        found = [
            (path, os.path.relpath(path, top) if name and counts[name] > 1 else name, walked)
            for path, name, walked in found
        ]
    stems = [without_extension(name) if walked else stem_of(path) for path, name, walked in found]
    ids = _unique([stem or "video" for stem in stems], [path for path, _, _ in found])
    return [
        Source(path, id, name if without_extension(name) != name else id)
        for (path, name, _), id in zip(found, ids, strict=True)
    ]


def sources_named(path: str, names: Sequence[str]) -> list[Source]:
    """The videos that a file or a folder of transcripts is about. No id leads out of a folder."""
    ids = _unique([as_path(name).strip("./") or "video" for name in names], names)
    return [Source(path, id, id) for id in ids]


def _refuse_features(path: str) -> None:
    if is_path(path) and os.path.splitext(arrays.split(path)[0])[1].lower() in _FEATURE_SUFFIXES:
        raise AiemError(
            f"{path} is a feature file, and `aiem caption` reads videos. A model that was trained "
            "on features captions them with `aiem evaluate --features ... --predictions FILE`, or "
            "with `Captioner.caption_features` in Python"
        )


def _unique(stems: Sequence[str], sources: Sequence[str]) -> list[str]:
    """A repeat, even in another letter case, gets -2, -3 and so on."""

    def folded(name: str) -> str:  # as the least discerning file system sees it
        return unicodedata.normalize("NFC", name).casefold()

    reserved, ids = set(map(folded, stems)), []
    taken: set[str] = set()
    for source, stem in zip(sources, stems, strict=True):
        video_id, copy = stem, 1
        while folded(video_id) in (taken if copy == 1 else reserved):
            copy += 1
            video_id = f"{stem}-{copy}"
        if copy > 1:
            log.warning("two videos are named %s: %s becomes %s", stem, name_of(source), video_id)
        taken.add(folded(video_id))
        reserved.add(folded(video_id))
        ids.append(video_id)
    return ids


def choose_format(asked: str | None, out: str | None) -> str:
    if asked:
        return asked
    if out in (None, "-"):
        return "text" if sys.stdout.isatty() else "jsonl"
    assert out is not None
    if _is_folder(out):
        return "json"
    if named := _format_named_by(out):
        return named
    raise AiemError(f"the name {out} does not say which format to write: add --format")


def predictions_format(path: str) -> str:
    """For a file that holds many videos. A name with no extension gets JSON."""
    named = _format_named_by(path) if os.path.splitext(path)[1] else "json"
    if named not in _HOLD_MANY_VIDEOS:
        endings = ", ".join(SUFFIXES[format] for format in _HOLD_MANY_VIDEOS)
        raise AiemError(f"{path} cannot hold predictions: end its name with one of {endings}")
    assert named is not None
    return named


def plan(format: str, out: str | None, ids: Sequence[str]) -> list[str | None]:
    """For each video, the file that it goes to, or None for standard output."""
    needs_folder = len(ids) > 1 and format not in _HOLD_MANY_VIDEOS
    if out is None or out == "-":
        if needs_folder:
            raise AiemError(f"{format} holds one video: for {len(ids)}, give a folder with -o")
        if format == "html" and sys.stdout.isatty():
            raise AiemError("a page is too large for a terminal: name a file with -o")
        return [None] * len(ids)
    if _is_folder(out) or (needs_folder and not _format_named_by(out)):
        return [os.path.join(out, video_id + SUFFIXES[format]) for video_id in ids]
    if needs_folder:
        raise AiemError(f"{out} can hold one video: for {len(ids)}, give a folder with -o")
    return [out] * len(ids)


def _is_folder(out: str) -> bool:
    return out.endswith("/") or files.as_path(out).is_dir()


def _format_named_by(out: str) -> str | None:
    named = [format for format, suffix in SUFFIXES.items() if out.lower().endswith(suffix)]
    return named[-1] if named else None  # .chapters.txt is also .txt
