"""The one rule for what a command may write over. `own_folders.py` applies it to whole folders.

A file that is not the command's own unchanged output is never replaced or deleted, unless it is the
named output and `--overwrite` is given. An input never is. Commands check before they do any work,
and again at the moment of writing.

An output file is recognised by its digest, which is kept in an extended attribute or in
`~/.cache/aiem/outputs`.
"""

import hashlib
import itertools
import logging
import os
import re
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from etils import epath

from aiem_jax.errors import AiemError
from aiem_jax.platform import files
from aiem_jax.platform.files import PathLike

_ATTRIBUTE = "user.aiem.written"
_ANY_TEXT = ("", ".txt")  # extensions that do not say what kind of text a file holds
_MANIFEST = re.compile(rb'\{\s*"format": "[^"]*",\s*"format_version"')

log = logging.getLogger(__name__)


class Guard:
    """Writes one command's output files. `kind` is a format's extension, such as ".srt".

    An input is known under any name or link. A folder among the inputs stands for the files below
    it, apart from the command's own outputs.
    """

    def __init__(
        self, command: str, inputs: Iterable[PathLike | None] = (), overwrite: bool = False
    ) -> None:
        self.command, self.overwrite = command, overwrite
        self._inputs = [os.fspath(path) for path in inputs if path]
        self._named = set(map(identity, self._inputs))
        self._below: set[object] | None = None
        # By digest, so that --overwrite does not cover a change that is made later.
        self._given_up: dict[epath.Path, str] = {}

    def check(self, target: PathLike, kind: str, lasting: bool = False) -> None:
        """Raises unless the target may be written. A `lasting` output, such as a live log, cannot
        be made again. Where its name is taken, it takes another one."""
        check_writable(target)
        if is_stream(target) or not (file := resolved(target)).exists():
            return
        own = self._is_own(file, kind)
        if self.is_input(file) or (not own and self._is_below_input(file)):
            raise AiemError(f"{target} is also an input: choose another output")
        if not own and file.stat().length and _is_other_kind(file, kind):
            raise AiemError(f"{target} exists and is another kind of file: choose another output")
        if self.overwrite:
            self.give_up(file, _digest(file))
        elif not (own or lasting or self.is_free(file)):
            raise AiemError(
                f"{target} exists, and is a live log, was edited or is not from `aiem "
                f"{self.command}`: choose another output, or add --overwrite"
            )

    def write(
        self, target: PathLike, kind: str, parts: Iterable[bytes], lasting: bool = False
    ) -> str:
        """Writes a checked target, which appears whole or not at all, and gives its path.

        If someone has made or changed the target meanwhile, that file is kept, and the output
        takes a new name beside it. A `lasting` output is never replaced by a later command.
        """
        path = os.fspath(target)
        if is_stream(target):
            with files.naming(target), open(target, "ab") as stream:
                stream.writelines(parts)
            return path

        def choose() -> epath.Path:
            nonlocal path
            file = resolved(target)
            if lasting or self.is_input(file) or not self._is_own(file, kind):
                path = next(name for name in numbered(target, kind) if self.is_free(resolved(name)))
            return resolved(path)

        hashed = hashlib.sha256()
        with files.replacing(resolved(target), choose) as scratch, scratch.open("wb") as opened:
            for part in parts:
                opened.write(part)
                hashed.update(part)
        self._given_up.pop(resolved(path), None)
        if path != os.fspath(target):
            log.warning("%s is kept as it is, and the new output goes to %s", target, path)
        if not lasting:
            self.remember(path, kind, hashed.hexdigest())
        return path

    def write_text(self, target: PathLike, kind: str, text: str) -> str:
        return self.write(target, kind, [encoded(text)])

    def remember(self, target: PathLike, kind: str, digest: str) -> None:
        """Notes the SHA-256 of what was written: in an attribute of the file, or in the cache."""
        file, note = resolved(target), f"{self.command} {kind} {digest}".encode()
        try:
            os.setxattr(file, _ATTRIBUTE, note)
        except (OSError, AttributeError):  # only Linux has the function
            with suppress(OSError):  # the next run then asks for --overwrite
                _note_in_cache(file).parent.mkdir(parents=True, exist_ok=True)
                _note_in_cache(file).write_bytes(note)

    def give_up(self, target: PathLike, digest: str) -> None:
        """Lets the next write replace the file, as long as it has this SHA-256."""
        self._given_up[resolved(target)] = digest

    def is_input(self, file: epath.Path) -> bool:
        return identity(file) in self._named

    def is_free(self, file: epath.Path) -> bool:
        """Whether it is absent or empty, or was given up."""
        if not file.exists():
            return True
        if file.is_dir() or is_stream(file) or self.is_input(file):
            return False
        given_up = file in self._given_up and self._given_up[file] == _digest(file)
        return given_up or not file.stat().length

    def _is_below_input(self, file: epath.Path) -> bool:
        if self._below is None:
            self._below = {identity(own) for path in self._inputs for own in files.below(path)}
        return identity(file) in self._below

    def _is_own(self, file: epath.Path, kind: str) -> bool:
        notes = []
        with suppress(OSError, AttributeError):
            notes.append(os.getxattr(file, _ATTRIBUTE))
        with suppress(OSError):
            notes.append(_note_in_cache(file).read_bytes())
        if not notes or not file.exists() or file.is_dir():
            return False
        note = f"{kind} {_digest(file)}"  # earlier releases noted no command
        return f"{self.command} {note}".encode() in notes or note.encode() in notes


def numbered(target: PathLike, kind: str) -> Iterator[str]:
    """The target's name, and then others for it: door.srt, door-2.srt, door-3.srt and so on."""
    yield (name := os.fspath(target))
    stem = name[: -len(kind)] if name.lower().endswith(kind) else os.path.splitext(name)[0]
    yield from (f"{stem}-{number}{name[len(stem) :]}" for number in itertools.count(2))


def encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # file names need not be Unicode


def check_writable(target: PathLike) -> None:
    """Tries it, and leaves nothing behind."""
    try:
        file = resolved(target)
        with suppress(FileNotFoundError):
            os.stat(file)  # raises for a name that is too long
        if file.is_dir():
            raise AiemError(f"{target} cannot be written: it is a folder")
        if os.path.exists(file) and not os.access(file, os.W_OK):
            raise AiemError(f"{target} cannot be written: it is read-only")
        if not is_stream(target):
            _probe_beside(file)
    except OSError as error:
        raise AiemError(f"{target} cannot be written: {error.strerror or error}") from None


def resolved(path: PathLike) -> epath.Path:
    """Where a path leads. Outputs are written there, so that a link stays a link."""
    if files.is_remote(path):
        return files.absolute(path)
    return epath.Path(os.path.realpath(os.path.expanduser(path)))


def identity(path: PathLike) -> object:
    """The same for every name, link and spelling of one file or folder."""
    name = os.fspath(path).removeprefix("file://")
    try:
        status = os.fstat(0) if name == "-" else os.stat(os.path.expanduser(name))
    except (OSError, ValueError):
        return os.path.normpath(name)
    return status.st_dev, status.st_ino


def is_stream(target: PathLike) -> bool:
    """Whether it is a pipe or a device, which must be written to and never replaced."""
    special = os.path.exists(target) and not (os.path.isfile(target) or os.path.isdir(target))
    return special or os.fspath(target) in ("/dev/stdout", "/dev/stderr")


def _digest(file: epath.Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def _note_in_cache(file: epath.Path) -> epath.Path:
    return files.cache_folder() / "outputs" / files.digest(os.fspath(file))


def is_manifest(file: epath.Path) -> bool:
    """Whether it describes something that aiem stored, such as a model or a run."""
    return bool(_MANIFEST.match(_head(file)))


def _is_other_kind(file: epath.Path, kind: str) -> bool:
    if file.name.lower().endswith(kind):
        return is_manifest(file)
    return file.suffix.lower() not in _ANY_TEXT or b"\0" in _head(file)


def _head(file: epath.Path) -> bytes:
    with file.open("rb") as opened:
        return bytes(opened.read(8192))


def _probe_beside(path: epath.Path) -> None:
    if files.is_remote(path):
        probe = path.parent / f".{uuid.uuid4().hex}.partial"
        probe.write_bytes(b"")
        probe.unlink()
    else:
        folder = next((parent for parent in Path(path).parents if parent.exists()), path)
        tempfile.TemporaryFile(dir=folder).close()
