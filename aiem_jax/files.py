"""Files that are whole or absent, on a local disk or in a bucket."""

import hashlib
import io
import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from etils import epath

from aiem_jax.errors import AiemError

PathLike = str | os.PathLike[str]


def is_remote(path: PathLike) -> bool:
    return "://" in os.fspath(path)


def absolute(path: PathLike) -> epath.Path:
    return epath.Path(path if is_remote(path) else os.path.abspath(os.path.expanduser(path)))


def cache_folder() -> epath.Path:
    """Where things that can be made again are kept between runs."""
    return absolute(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "aiem"


def remove(path: epath.Path) -> None:
    if path.is_dir():
        path.rmtree()
    else:
        path.unlink(missing_ok=True)


@contextmanager
def replacing(path: PathLike) -> Iterator[epath.Path]:
    """A scratch name for a file or folder, which becomes `path` only if the block succeeds."""
    target = absolute(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.parent / f".{uuid.uuid4().hex}.partial"
    old = scratch.with_suffix(".old")
    try:
        yield scratch
        if scratch.is_dir() and target.is_dir():  # a rename cannot replace a folder
            target.rename(old)
        scratch.replace(target)
        remove(old)
    finally:
        remove(scratch)


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(text.encode())


def save_array(path: PathLike, array: np.ndarray) -> None:
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.save(file, array)  # type: ignore[arg-type]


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
    manifest = {"format": kind, "format_version": version, **content}
    write_text(path, json.dumps(manifest, indent=1, ensure_ascii=False) + "\n")


def read_manifest(path: PathLike, kind: str, version: int) -> dict[str, Any]:
    file = epath.Path(path)
    if not file.exists() or file.is_dir():
        raise AiemError(f"{file.parent} holds no {kind}: {file.name} is missing")
    try:
        manifest = json.loads(file.read_bytes())
    except ValueError as error:
        raise AiemError(f"{file} is damaged: {error}") from None
    if not isinstance(manifest, dict) or manifest.get("format") != kind:
        raise AiemError(f"{file} describes no {kind}")
    if manifest.get("format_version") != version:
        raise AiemError(
            f"{file} has format version {manifest.get('format_version')}, and this release reads "
            f"version {version}: upgrade aiem-jax"
        )
    return manifest


def digest(*values: Any) -> str:
    """A short name for JSON-like values, the same on every machine."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:20]


def file_digest(path: PathLike) -> str:
    hashed = hashlib.sha256()
    with epath.Path(path).open("rb") as file:
        while block := file.read(1 << 22):
            hashed.update(block)
    return hashed.hexdigest()[:20]
