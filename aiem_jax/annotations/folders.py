"""Which files of a folder are read, and which video each file is named after.

A folder holds one file for each video, or several formats that agree. If the folder has subtitles,
only those and Whisper's files are read.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from etils import epath

from aiem_jax.annotations import frame_labels, layouts, subtitles
from aiem_jax.annotations.context import Context
from aiem_jax.annotations.ids import VIDEO_SUFFIXES, without_extension, without_language
from aiem_jax.annotations.records import AnnotatedVideo, Contents, Entry, contents
from aiem_jax.annotations.tables import UnknownLayoutError, read_text
from aiem_jax.errors import AiemError, some_of
from aiem_jax.platform import files

_DEEPEST = 8  # folders below the one that the user names
_TRANSCRIPTS = (".json", ".tsv")  # what Whisper writes with times, besides subtitles
_ROUNDING_SECONDS = 0.02


def read_path(path: epath.Path, context: Context) -> Contents:
    """A file, a folder with a file for each video, or a split's list of groundTruth files."""
    try:
        if path.is_dir():
            return _read_files(path, annotation_files(path), context)
        if path.suffix == ".bundle":
            folder = files.absolute(path).parent.parent / frame_labels.FOLDER
            listed = [folder / name.rpartition("/")[2] for name in read_text(path).split()]
            return _read_files(folder, listed, context)
        return layouts.read_file(path, _context_of(path, path.name, context))
    except UnknownLayoutError as error:
        raise AiemError(f"{error}. {layouts.KNOWN}") from None


def _context_of(file: epath.Path, name: str, context: Context) -> Context:
    """`a.srt`, `a.en-GB.vtt`, `a.mp4.srt` and `a.chapters.txt` are all about the video `a`.

    But `trip.it.srt` is about `trip.it`, where there is such a video.
    """
    stem = _stem(name)
    if file.suffix.lower() in subtitles.SUFFIXES and without_language(stem) != stem:
        endings = (*VIDEO_SUFFIXES, ".MP4", ".MOV")
        beside = (file.with_suffix(ending).exists() for ending in endings)
        if not (context.videos.has(stem) or any(beside)):
            stem = without_language(stem)
    return replace(context, name=str(file), own_id=without_extension(stem))


def _stem(name: str) -> str:
    return re.sub(r"(?<=[^/])(\.chapters|\.info)?\.\w+$", "", name, flags=re.IGNORECASE)


def annotation_files(folder: epath.Path) -> list[epath.Path]:
    """Where there are subtitles, other files are passed over, but for Whisper's of other videos."""
    if (inner := folder / frame_labels.FOLDER).is_dir():
        folder = inner
    paths = list(_files_below(folder))
    subtitled = [path for path in paths if path.suffix.lower() in subtitles.SUFFIXES]
    if not subtitled:
        return [path for path in paths if path.suffix.lower() in layouts.TEXT_SUFFIXES]
    stems = {_stem(str(path)) for path in subtitled}
    stems |= {without_extension(without_language(stem)) for stem in stems}
    others = (path for path in paths if path.suffix.lower() in _TRANSCRIPTS)
    return subtitled + [path for path in others if without_extension(_stem(str(path))) not in stems]


def _read_files(folder: epath.Path, paths: list[epath.Path], context: Context) -> Contents:
    if not paths:
        raise UnknownLayoutError(f"{folder} holds no subtitles or other annotation files")
    has_subtitles = paths[0].suffix.lower() in subtitles.SUFFIXES
    transcribed = {path.with_suffix("") for path in paths if path.suffix.lower() in _TRANSCRIPTS}
    seen: dict[str, tuple[epath.Path, AnnotatedVideo]] = {}
    found: dict[str, None] = {}

    def videos_in(file: epath.Path) -> list[AnnotatedVideo]:
        own = _context_of(file, str(file).removeprefix(f"{folder}/"), context)
        if file.parent.name == frame_labels.FOLDER:
            own = replace(own, own_id=file.stem)
        is_extra = has_subtitles and file.suffix.lower() in _TRANSCRIPTS
        is_untimed = file.suffix == ".txt" and file.with_suffix("") in transcribed  # Whisper's
        if file.exists() and not file.stat().length:  # as `aiem caption` leaves if it finds nothing
            return [] if is_extra or is_untimed else [AnnotatedVideo(own.own_id, None, ())]
        try:
            layout, sets = layouts.read_file(file, own)
        except AiemError:
            if is_extra or is_untimed:
                return []
            raise
        if is_extra and not layout.startswith("Whisper"):
            return []
        found[layout] = None
        return [video for videos in sets for video in videos.values()]

    def entries() -> Iterator[Entry]:
        for file in paths:
            for video in videos_in(file):
                other, earlier = seen.setdefault(video.id, (file, video))
                if earlier is video:
                    yield Entry(video.id, video.events, video.duration, video.group)
                elif other.with_suffix("") != file.with_suffix("") or not _agree(earlier, video):
                    raise AiemError(f"{other} and {file} are both about {video.id}: keep one")

    sets = contents("", str(folder), entries()).sets
    return Contents(f"a folder of {some_of(found, 3) or 'empty files'}", sets)


def _agree(one: AnnotatedVideo, other: AnnotatedVideo) -> bool:
    """As the same captions do in two formats."""
    return len(one.events) == len(other.events) and all(
        a.sentence.split() == b.sentence.split()
        and max(abs(a.start - b.start), abs(a.end - b.end)) <= _ROUNDING_SECONDS
        for a, b in zip(one.events, other.events, strict=True)
    )


def _files_below(folder: epath.Path, depth: int = 0) -> Iterator[epath.Path]:
    for path in files.children(folder):
        if path.name.startswith("."):
            continue
        if not path.is_dir():
            yield path
        elif depth < _DEEPEST:
            yield from _files_below(path, depth + 1)
