"""Decides which video's captions go where, and checks that they can, before any work is done."""

import logging
import os
import sys
import tempfile
import unicodedata
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path

from etils import epath

from aiem_jax.errors import AiemError
from aiem_jax.media.sources import name_of, stem_of
from aiem_jax.platform.files import is_remote

log = logging.getLogger(__name__)

SUFFIXES = {
    "text": ".txt",
    "json": ".json",
    "jsonl": ".jsonl",
    "vtt": ".vtt",
    "srt": ".srt",
    "chapters": ".chapters.txt",
    "html": ".html",
}
_HOLD_MANY_VIDEOS = ("text", "json", "jsonl")


def video_ids(sources: Sequence[str]) -> list[str]:
    """Each source's stem. A repeat, even in another letter case, gets -2, -3 and so on."""

    def folded(name: str) -> str:  # as the least discerning file system sees it
        return unicodedata.normalize("NFC", name).casefold()

    stems = [stem_of(source) or "video" for source in sources]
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


def check_targets(targets: Iterable[str], inputs: Iterable[str]) -> None:
    """Refuses a target that is an input under any name, or that cannot be written."""
    protected = {_identity(path) for path in inputs}
    for target in dict.fromkeys(targets):
        if _identity(target) in protected:
            raise AiemError(f"{target} is also an input: choose another output")
        check_writable(target)


def check_writable(target: str) -> None:
    """Tries it, and leaves nothing behind."""
    try:
        if is_remote(target):
            probe = epath.Path(target).parent / f".{uuid.uuid4().hex}.partial"
            probe.write_bytes(b"")
            probe.unlink()
            return
        path = Path(target)
        if path.is_dir():
            raise AiemError(f"{target} cannot be written: it is a folder")
        if path.exists() and not os.access(path, os.W_OK):
            raise AiemError(f"{target} cannot be written: it is read-only")
        if not is_stream(target):
            folder = next(parent for parent in path.resolve().parents if parent.exists())
            tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise AiemError(f"{target} cannot be written: {error.strerror or error}") from None


def is_stream(target: str) -> bool:
    """Whether it is a pipe or a device, which must be written to and never replaced."""
    return target == "/dev/stdout" or (os.path.exists(target) and not os.path.isfile(target))


def _identity(path: str) -> object:
    try:
        status = os.fstat(0) if path == "-" else os.stat(path)
    except OSError:
        return path
    return status.st_dev, status.st_ino


def _is_folder(out: str) -> bool:
    return out.endswith("/") or epath.Path(out).is_dir()


def _format_named_by(out: str) -> str | None:
    named = [format for format, suffix in SUFFIXES.items() if out.lower().endswith(suffix)]
    return named[-1] if named else None  # .chapters.txt is also .txt
