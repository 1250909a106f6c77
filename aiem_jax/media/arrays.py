"""Named arrays from NumPy, HDF5 and safetensors files. Pickles are never opened.

An address is a file's path, or `FILE::NAME` for one array or group in a file of many videos.
"""

import functools
import hashlib
import os
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import ml_dtypes  # also gives NumPy the bfloat16 that safetensors asks it for
import numpy as np
import safetensors
from etils import epath

from aiem_jax.errors import AiemError
from aiem_jax.platform import files

HDF5_SUFFIXES = frozenset((".h5", ".hdf5", ".hdf"))
SUFFIXES = HDF5_SUFFIXES | {".npy", ".npz", ".safetensors"}
PICKLE_SUFFIXES = frozenset((".pt", ".pth"))
LARGEST_BYTES = 4 << 30  # bytes of one video's arrays in a feature file
_ADDRESS = re.compile(rf"(.*?(?:{'|'.join(map(re.escape, SUFFIXES))}))::(.+)", re.I | re.S)
_DAMAGE = (ValueError, EOFError, OSError, KeyError, RuntimeError, TypeError, MemoryError)
_DAMAGE_IN_ARCHIVES = (zipfile.BadZipFile, zlib.error, safetensors.SafetensorError)


class Array(NamedTuple):
    file: str
    name: str  # within the file; "" in a .npy file
    values: np.ndarray

    def __str__(self) -> str:
        address = f"{self.file}::{self.name}" if self.name else self.file
        return f"{address} {self.values.dtype}{list(self.values.shape)}"


class _Contents(NamedTuple):
    groups: Mapping[str, list[str]]  # the arrays at or below each name; "" has them all
    size: Callable[[str], int]  # in bytes, known before the array is read
    read: Callable[[str], Any]


def split(address: files.PathLike) -> tuple[str, str]:
    """The file, and the name within it or ""."""
    match = _ADDRESS.fullmatch(str(address))
    return (match[1], match[2]) if match else (str(address), "")


def names_in(file: str) -> list[str]:
    with _naming_errors(file):
        return _contents(file).groups[""]


def read(address: files.PathLike) -> list[Array]:
    """The arrays at an address, in the order of their names."""
    file, group = split(address)
    with _naming_errors(file):
        contents = _contents(file) if group else _open(file)
        if group not in contents.groups:
            raise AiemError(f"{file} holds nothing named {group}")
        names = contents.groups[group]
        if sum(map(contents.size, names)) > LARGEST_BYTES:
            raise AiemError(f"{address} holds more than the limit of {LARGEST_BYTES >> 30} GB")
        found = [Array(file, name, np.asarray(contents.read(name))) for name in names]
    return [
        a._replace(values=a.values.astype("f4")) if a.values.dtype == ml_dtypes.bfloat16 else a
        for a in found
    ]


def digest(address: str) -> str:
    """Changes when its arrays do, and not when other videos in the same file do."""
    hashed = hashlib.sha256()
    for array in read(address):
        if not array.values.dtype.hasobject:
            hashed.update(f"{array.values.dtype}{array.values.shape}".encode())
            hashed.update(array.values.tobytes())
    return hashed.hexdigest()[:20]


def pickles_error(path: files.PathLike) -> AiemError:
    """For a .pt or .pth file, or a folder of them."""
    one = epath.Path(path).suffix.lower() in PICKLE_SUFFIXES
    paths = f"[Path({str(path)!r})]" if one else f"Path({str(path)!r}).rglob('*.[pP][tT]*')"
    return AiemError(
        f"{path}: .pt and .pth files are pickles, which can run code, and are never read. "
        "These lines of Python save a .npz file beside each:\n"
        "from pathlib import Path\n"
        "import numpy, torch\n"
        f"for path in {paths}:\n"
        "    saved = torch.load(path, map_location='cpu', weights_only=True)\n"
        "    named = saved if isinstance(saved, dict) else {'features': saved}\n"
        "    tensors = {str(k): v for k, v in named.items() if torch.is_tensor(v)}\n"
        "    arrays = {k: v.detach().float().numpy() for k, v in tensors.items()}\n"
        "    numpy.savez(path.with_suffix('.npz'), **arrays)"
    )


@contextmanager
def _naming_errors(file: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise AiemError(f"{file} cannot be read: {error.strerror or 'no such file'}") from None
    except _DAMAGE + _DAMAGE_IN_ARCHIVES as error:
        suffix = epath.Path(file).suffix.lower()
        kind = {".safetensors": "safetensors"} | dict.fromkeys(HDF5_SUFFIXES, "HDF5")
        raise AiemError(
            f"{file} is not a whole {kind.get(suffix, 'NumPy')} file of numbers: {str(error)[:80]}"
        ) from None


def _contents(file: str) -> _Contents:
    """A file of many videos stays open, or its index would be read again for each of them."""
    return _kept_open(file, 0 if files.is_remote(file) else os.stat(file).st_ctime_ns)


@functools.lru_cache(16)
def _kept_open(file: str, _changed: int) -> _Contents:
    return _open(file)


def _open(file: str) -> _Contents:
    path = files.as_path(file)
    suffix = path.suffix.lower()
    if suffix in PICKLE_SUFFIXES:
        raise pickles_error(file)
    if suffix in HDF5_SUFFIXES:
        return _open_hdf5(path)
    return _open_safetensors(path) if suffix == ".safetensors" else _open_numpy(path)


def _open_numpy(path: epath.Path) -> _Contents:
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            size = path.stat().length
            return _Contents({"": [""]}, lambda _: size, lambda _: _load(path))
    archive = np.load(path.open("rb") if files.is_remote(path) else path, allow_pickle=False)
    sizes = {item.filename.removesuffix(".npy"): item.file_size for item in archive.zip.infolist()}

    def read(name: str) -> Any:
        try:
            return archive[name]
        except ValueError as error:  # extractors keep their settings beside the features
            if "allow_pickle" in str(error):
                return None
            raise

    return _Contents(_grouped(list(sizes)), sizes.__getitem__, read)


def _load(path: epath.Path) -> np.ndarray:
    with path.open("rb") as file:
        return np.load(file, allow_pickle=False)


def _open_hdf5(path: epath.Path) -> _Contents:
    import h5py

    root = h5py.File(path.open("rb"))
    sizes: dict[str, int] = {}

    def note(name: str, item: Any) -> None:
        # Data that lies in other files is not followed, just as links are not.
        if isinstance(item, h5py.Dataset) and not item.external and not item.is_virtual:
            sizes[name] = (item.size or 0) * item.dtype.itemsize

    root.visititems(note)
    return _Contents(_grouped(list(sizes)), sizes.__getitem__, lambda name: root[name][()])


def _open_safetensors(path: epath.Path) -> _Contents:
    if files.is_remote(path):  # the library maps local files only; a map outlives the file's name
        with path.open("rb") as remote, tempfile.NamedTemporaryFile() as copy:
            shutil.copyfileobj(remote, copy)
            copy.flush()
            return _open_safetensors(epath.Path(copy.name))
    tensors = safetensors.safe_open(path, "numpy")

    def size(name: str) -> int:
        part = tensors.get_slice(name)
        bits = re.search(r"\d+", part.get_dtype())
        return int(np.prod(part.get_shape())) * (int(bits[0]) if bits else 8) // 8

    return _Contents(_grouped(tensors.keys()), size, tensors.get_tensor)


def _grouped(names: list[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {"": []}
    for name in sorted(names):
        parts = name.split("/")
        for group in {"/".join(parts[:count]) for count in range(len(parts) + 1)}:
            groups.setdefault(group, []).append(name)
    return groups
