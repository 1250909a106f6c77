"""The one rule for what a command may write over. Commands check before they do any work.

An input, or a file of another kind, is never replaced. A file that this program wrote, and that
nobody has changed since, is replaced freely. Any other file is replaced only with --overwrite.
"""

import hashlib
import os
import re
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from etils import epath

from aiem_jax.errors import AiemError, some_of
from aiem_jax.platform import files
from aiem_jax.platform.files import PathLike

_ATTRIBUTE = "user.aiem.written"
_ANY_TEXT = ("", ".txt")  # extensions that do not say what kind of text a file holds
_MANIFEST = re.compile(rb'\{\s*"format": "[^"]*",\s*"format_version"')  # of a model or a run
_LITTER = (".DS_Store", "Thumbs.db")  # left by file browsers


def check_files(
    targets: Iterable[PathLike],
    kind: str,
    inputs: Iterable[PathLike | None] = (),
    overwrite: bool = False,
) -> None:
    """Raises unless each target may be written. `kind` is the format's extension, such as ".srt".

    An input is known under any name or link. A folder among them stands for the files below it.
    """
    paths = list(dict.fromkeys(os.fspath(target) for target in targets))
    for path in paths:
        check_writable(path)
    existing = [path for path in paths if not is_stream(path) and resolved(path).exists()]
    if not existing:
        return
    given = [os.fspath(path) for path in inputs if path]
    named = set(map(_identity, given))
    below = {_identity(file) for path in given for file in _files_below(path)}
    for path in existing:
        identity, file = _identity(path), resolved(path)
        own = identity not in named and _is_own(file, kind)
        if identity in named or (identity in below and not own):
            raise AiemError(f"{path} is also an input: choose another output")
        if own or not file.stat().length:
            continue
        if _is_other_kind(file, kind):
            raise AiemError(f"{path} exists and is another kind of file: choose another output")
        if not overwrite:
            raise AiemError(
                f"{path} exists, and aiem did not write it or it has been changed since: "
                "choose another output, or add --overwrite"
            )


def check_folder(target: PathLike, what: str, manifest: str, own: str) -> None:
    """Raises unless the folder, which will be replaced whole, is new, empty or just a `what`.

    One of those has a `manifest` file, and the path of each of its files matches the regular
    expression `own`.
    """
    folder = resolved(target)
    if folder.exists() and not folder.is_dir():
        raise AiemError(f"{target} exists and is not just {what}: it is a file")
    if not files.is_half_moved(folder):
        paths = (os.fspath(file)[len(os.fspath(folder)) + 1 :] for file in _files_below(folder))
        names = [name for name in paths if os.path.basename(name) not in _LITTER]
        if others := [n for n in names if manifest not in names or not re.fullmatch(own, n)]:
            raise AiemError(
                f"{target} exists and is not just {what}: replacing it would delete "
                f"{some_of(others, 3)}. Name another folder, or move that away"
            )
    with _explained(target):
        _probe_beside(folder)


def check_writable(target: PathLike) -> None:
    """Tries it, and leaves nothing behind."""
    with _explained(target):
        file = resolved(target)
        with suppress(FileNotFoundError):
            os.stat(file)  # raises for a name that is too long
        if file.is_dir():
            raise AiemError(f"{target} cannot be written: it is a folder")
        if os.path.exists(target) and not os.access(target, os.W_OK):
            raise AiemError(f"{target} cannot be written: it is read-only")
        if not is_stream(target):
            _probe_beside(file)


@contextmanager
def writing(target: PathLike, kind: str) -> Iterator[IO[bytes]]:
    """Opens a checked target. A file appears whole or not at all, and is then known as our own."""
    if is_stream(target):
        with open(target, "ab") as stream:
            yield stream
        return
    with files.replacing(resolved(target)) as scratch, scratch.open("wb") as file:
        yield file
    remember(target, kind)


def write_text(target: PathLike, kind: str, text: str) -> None:
    with writing(target, kind) as file:
        file.write(text.encode(errors="backslashreplace"))  # file names need not be Unicode


def remember(target: PathLike, kind: str, digest: str | None = None) -> None:
    """Notes what we wrote: in an attribute of the file where it can have one, else in the cache.

    `digest` spares reading the file again. It is the SHA-256 of its bytes, in hexadecimal.
    """
    file = resolved(target)
    note = f"{kind} {digest or _digest(file)}".encode()
    try:
        os.setxattr(file, _ATTRIBUTE, note)
    except (OSError, AttributeError):  # only Linux has the function
        with suppress(OSError):  # the next run then asks for --overwrite
            _note_in_cache(file).parent.mkdir(parents=True, exist_ok=True)
            _note_in_cache(file).write_bytes(note)


def resolved(path: PathLike) -> epath.Path:
    """Where a path leads. Outputs are written there, so that a link stays a link."""
    absolute = files.absolute(path)
    return absolute if files.is_remote(path) else epath.Path(os.path.realpath(absolute))


def is_stream(target: PathLike) -> bool:
    """Whether it is a pipe or a device, which must be written to and never replaced."""
    special = os.path.exists(target) and not (os.path.isfile(target) or os.path.isdir(target))
    return special or os.fspath(target) in ("/dev/stdout", "/dev/stderr")


def _is_own(file: epath.Path, kind: str) -> bool:
    notes = []
    with suppress(OSError, AttributeError):
        notes.append(os.getxattr(file, _ATTRIBUTE))
    with suppress(OSError):
        notes.append(_note_in_cache(file).read_bytes())
    return bool(notes) and f"{kind} {_digest(file)}".encode() in notes


def _digest(file: epath.Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def _note_in_cache(file: epath.Path) -> epath.Path:
    return files.cache_folder() / "outputs" / files.digest(os.fspath(file))


def _is_other_kind(file: epath.Path, kind: str) -> bool:
    with file.open("rb") as opened:
        head = opened.read(8192)
    if file.name.lower().endswith(kind):
        return bool(_MANIFEST.match(head))
    return file.suffix.lower() not in _ANY_TEXT or b"\0" in head


def _identity(path: PathLike) -> object:
    try:
        status = os.fstat(0) if path == "-" else os.stat(os.path.expanduser(path))
    except (OSError, ValueError):
        return os.fspath(path)
    return status.st_dev, status.st_ino


def _files_below(folder: PathLike) -> Iterator[epath.Path]:
    """A link to a folder counts as a file, and is not followed. A stream's URL has no files."""
    in_bucket = os.fspath(folder).startswith("gs://")
    if not (files.as_path(folder).is_dir() if in_bucket else os.path.isdir(folder)):
        return
    for path in files.children(files.as_path(folder)):
        if path.is_dir() and not os.path.islink(path):
            yield from _files_below(path)
        else:
            yield path


def _probe_beside(path: epath.Path) -> None:
    if files.is_remote(path):
        probe = path.parent / f".{uuid.uuid4().hex}.partial"
        probe.write_bytes(b"")
        probe.unlink()
    else:
        folder = next((parent for parent in Path(path).parents if parent.exists()), path)
        tempfile.TemporaryFile(dir=folder).close()


@contextmanager
def _explained(target: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AiemError(f"{target} cannot be written: {error.strerror or error}") from None
