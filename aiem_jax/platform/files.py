"""Files that are whole or absent, on a local disk or in a bucket.

Runs in a `gs://` bucket differ in these ways:

- Each process caches encoded videos in `~/.cache/aiem` until it ends, and leaves 10 GB free.
- Logs are uploaded once a minute, and before each checkpoint.
- After a kill, the next start waits 30 s for the run's lock to expire. It also waits on file
  systems without `flock`.
- Replacing a folder is not atomic. An export that was cut short has no `model.json`, and is made
  again.
- The first use of a bucket sets `EPATH_USE_TF=false` and turns off gcsfs's cache of listings,
  unless you have set those.

On NFS, a host may wait 70 s before it sees a new folder.
"""

import hashlib
import io
import json
import os
import re
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO, Any

import numpy as np
from etils import epath
from etils.epath import gpath

from aiem_jax.errors import AiemError

PathLike = str | os.PathLike[str]

_SCRATCH = re.compile(r"\.[0-9a-f]{32}\.(partial|old)")
_MOVING = ".moving"
_REMOTE = ("gs://", "s3://", "az://", "hf://")  # epath's buckets, and the Hub

NFS_SECONDS = 70.0  # NFS remembers "does not exist" for up to a minute


def is_remote(path: PathLike) -> bool:
    if remote := "://" in os.fspath(path):
        _use_gcsfs()
    return remote


def _use_gcsfs() -> None:
    """For any bucket. epath would take TensorFlow, and gcsfs would cache listings, which
    hides what other hosts, and Orbax, have written since."""
    import fsspec

    fsspec.config.conf.setdefault("gcs", {}).setdefault("use_listings_cache", False)
    os.environ.setdefault("EPATH_USE_TF", "false")
    gpath._is_tf_installed.cache_clear()  # it reads that variable once, at the first path


def as_path(path: PathLike) -> epath.Path:
    """As it was typed. Unlike `epath.Path`, it reaches a bucket through gcsfs."""
    if is_remote(path) and not os.fspath(path).startswith(_REMOTE):
        # It is not named, because a URL may hold a password.
        raise AiemError("a URL was given where a file, a folder or a gs:// path is needed")
    return epath.Path(path)


def absolute(path: PathLike) -> epath.Path:
    return as_path(path if is_remote(path) else os.path.abspath(os.path.expanduser(path)))


def cache_folder() -> epath.Path:
    """Where things that can be made again are kept between runs."""
    return absolute(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "aiem"


def children(folder: epath.Path) -> list[epath.Path]:
    """Sorted. A bucket also lists the object that stands for the folder, under its name."""
    paths = set(folder.iterdir())
    if is_remote(folder) and (itself := folder / folder.name) in paths and not itself.exists():
        paths.remove(itself)
    return sorted(paths)


def below(folder: PathLike) -> Iterator[epath.Path]:
    """Every file, at any depth. A link to a folder counts as a file. A stream's URL has none."""
    if os.fspath(folder).startswith("gs://"):
        found = as_path(folder).is_dir()
    else:
        found = os.path.isdir(os.path.expanduser(folder))
    for path in children(absolute(folder)) if found else []:
        if path.is_dir() and not os.path.islink(path):
            yield from below(path)
        else:
            yield path


def make_folder(folder: epath.Path) -> None:
    """Returns once this host sees the folder, even if another host has only just made it."""
    deadline = time.monotonic() + NFS_SECONDS
    while True:
        try:
            return folder.mkdir(parents=True, exist_ok=True)
        except FileExistsError as error:  # on NFS: the server has it, and this host says not
            taken = os.path.lexists(name := error.filename or folder) and not os.path.isdir(name)
            if taken or is_remote(folder) or time.monotonic() > deadline:
                raise
        for parent in reversed(folder.parents):  # opening a folder asks the server afresh
            with suppress(OSError):
                os.close(os.open(parent, os.O_RDONLY))
        time.sleep(0.1)


def remove(path: epath.Path) -> None:
    if path.is_dir():
        path.rmtree()
    else:
        path.unlink(missing_ok=True)


@contextmanager
def naming(path: PathLike) -> Iterator[None]:
    """Around writing a file. The error of a full disk does not say which file it was."""
    try:
        yield
    except OSError as error:
        if isinstance(error, BrokenPipeError) or not _is_about_scratch(error):
            raise
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None


def _is_about_scratch(error: OSError) -> bool:
    return error.filename is None or bool(_SCRATCH.search(str(error.filename)))


@contextmanager
def replacing(
    path: PathLike, last_check: Callable[[], epath.Path | None] = lambda: None
) -> Iterator[epath.Path]:
    """A scratch name for a file or folder, which becomes `path` only if the block succeeds.

    `last_check` is called just before that. It may raise, or give another path to take.
    """
    target = absolute(path)
    make_folder(target.parent)
    scratch = target.parent / f".{uuid.uuid4().hex}.partial"
    try:
        with naming(target):
            yield scratch
            if not scratch.is_dir():
                _sync(scratch)
                scratch.replace(last_check() or target)
            elif is_remote(target):
                _move_objects(scratch, last_check() or target)
            else:
                _swap_folder(scratch, last_check() or target)
    finally:
        remove(scratch)


def _sync(file: epath.Path) -> None:
    """Or a machine that loses power could keep the new name, and none of the content."""
    if not is_remote(file):
        with open(file, "rb") as opened:
            os.fsync(opened.fileno())


def _swap_folder(scratch: epath.Path, target: epath.Path) -> None:
    old = scratch.with_suffix(".old")
    try:
        if target.is_dir():  # a rename cannot replace a folder
            target.rename(old)
        scratch.replace(target)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
    remove(old)


def _move_objects(scratch: epath.Path, target: epath.Path) -> None:
    """A bucket moves a folder object by object, so a mark says that it is not whole yet."""

    def manifests_last(folder: epath.Path) -> list[epath.Path]:
        paths = (path for path in children(folder) if path.name != _MOVING)
        return sorted(paths, key=lambda path: path.suffix == ".json")

    (target / _MOVING).write_bytes(b"")
    for path in reversed(manifests_last(target)):
        remove(path)
    for path in manifests_last(scratch):
        path.rename(target / path.name)
    (target / _MOVING).unlink()


def is_half_moved(folder: epath.Path) -> bool:
    """Whether a kill interrupted `replacing` this folder, which only a bucket allows."""
    return is_remote(folder) and (folder / _MOVING).exists()


def remove_scratch(folder: epath.Path, depth: int = 0, idle_seconds: float = 0) -> None:
    """Deletes what killed writers left, down to `depth` folders below this one.

    Where another run may be writing, `idle_seconds` spares what has changed more recently.
    """
    for path in children(folder) if folder.is_dir() else []:
        if _SCRATCH.fullmatch(path.name):
            with suppress(FileNotFoundError):  # its writer has just finished
                # A bucket gives folders the time 0.
                if not idle_seconds or 0 < path.stat().mtime < time.time() - idle_seconds:
                    remove(path)
        elif depth and not path.suffix:
            remove_scratch(path, depth - 1, idle_seconds)


@contextmanager
def whole_file(path: PathLike) -> Iterator[IO[bytes]]:
    if is_remote(path):  # an object appears only once all of it is uploaded
        yield (content := io.BytesIO())
        epath.Path(path).write_bytes(content.getvalue())
    else:
        with replacing(path) as scratch, open(scratch, "wb") as file:
            yield file


def write_text(path: PathLike, text: str) -> None:
    with whole_file(path) as file:
        file.write(text.encode())


def save_array(path: PathLike, array: np.ndarray) -> None:
    with whole_file(path) as file:
        np.save(file, array)


def array_bytes(array: np.ndarray) -> bytes:
    """As a .npy file holds it."""
    np.save(content := io.BytesIO(), array)
    return content.getvalue()


def load_array(path: PathLike) -> np.ndarray:
    """A local file is mapped, so only the rows that are used are read."""
    try:
        if not is_remote(path):
            return np.asarray(np.load(path, mmap_mode="r"))
        return np.load(io.BytesIO(epath.Path(path).read_bytes()))
    except (ValueError, EOFError) as error:
        raise AiemError(f"{path} is damaged: {error}") from None


def write_manifest(path: PathLike, kind: str, version: int, content: Mapping[str, Any]) -> None:
    """Writes the JSON file that says what a stored folder holds, and in which format."""
    write_text(path, manifest_text(kind, version, content))


def manifest_text(kind: str, version: int, content: Mapping[str, Any]) -> str:
    manifest = {"format": kind, "format_version": version, **content}
    return json.dumps(manifest, indent=1, ensure_ascii=False) + "\n"


def read_manifest(
    path: PathLike, kind: str, version: int, upgrade: Callable[[dict[str, Any]], Any] = dict
) -> dict[str, Any]:
    """Of at most this `version`. `upgrade` brings one that an earlier release wrote up to it."""
    file = as_path(path)
    if not file.exists() or file.is_dir():
        raise AiemError(f"{file.parent} holds no {kind}: {file.name} is missing")
    try:
        manifest = json.loads(file.read_bytes())
        manifest = upgrade(manifest) if isinstance(manifest, dict) else {}
    except ValueError as error:
        raise AiemError(f"{file} is damaged: {error}") from None
    except (LookupError, TypeError, AttributeError) as error:
        raise AiemError(f"{file} is damaged: {type(error).__name__}: {error}") from None
    if manifest.get("format") != kind:
        raise AiemError(f"{file} describes no {kind}")
    if manifest.get("format_version") not in range(1, version + 1):
        raise AiemError(
            f"{file} has format version {manifest.get('format_version')!r}, and this release reads "
            f"up to version {version}: upgrade aiem-jax"
        )
    return manifest


def digest(*values: Any) -> str:
    """A short name for JSON-like values, the same on every machine."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:20]


def bytes_digest(content: bytes) -> str:
    """The `file_digest` of a file with this content."""
    return hashlib.sha256(content).hexdigest()[:20]


def file_digest(path: PathLike) -> str:
    hashed = hashlib.sha256()
    with as_path(path).open("rb") as file:
        while block := file.read(1 << 22):
            hashed.update(block)
    return hashed.hexdigest()[:20]


def stamp(path: str) -> list[Any]:
    """Changes whenever the file does, and is known without reading it."""
    try:
        if is_remote(path):
            remote = epath.Path(path).stat()
            return [path, remote.length, remote.mtime]
        local = os.stat(path)
        return [path, local.st_size, local.st_mtime_ns, local.st_ctime_ns]
    except OSError as error:
        raise AiemError(f"{path}: {error.strerror}") from None


def remembered_digest(path: PathLike) -> str:
    """The `file_digest` of a large file, which is read again only once it has changed."""
    note = cache_folder() / "digests" / digest(stamp(os.fspath(path)))
    with suppress(OSError):
        if re.fullmatch(rb"[0-9a-f]{20}", noted := note.read_bytes()):
            return noted.decode()
    found = file_digest(path)
    with suppress(OSError):  # the cache may be read-only
        write_text(note, found)
    return found
