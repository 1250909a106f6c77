"""Arrays and notes in the store, which show any damage so that they can be made again.

An array is an ordinary .npy file with a CRC-32 after its data, where NumPy does not look. A damaged
array is made again. A restart reads only the arrays that have changed since they were last checked.
Stores of format version 1 have no checksums, so only a wrong length or a block of zeros is detected
in them.
"""

import io
import json
import math
import mmap
import re
import zlib
from typing import Any

import numpy as np
from etils import epath

from aiem_jax.errors import AiemError
from aiem_jax.platform import files

MARK = b"CRC-32 :"
TRAILER = len(MARK) + 4
LONGEST_HEADER = 1024
ZEROED_BLOCK = 64  # bytes; no encoder gives so many zeros in a row
# As np.save writes it. NumPy's own reader compiles it, which threads cannot safely do at once.
_HEADER = re.compile(
    rb"\x93NUMPY\x01\x00(..)\{'descr': '(<[fi][248]|\|i1)', 'fortran_order': (True|False), "
    rb"'shape': \(([\d, ]*)\), \} *\n",
    re.DOTALL,
)


def damaged(path: epath.Path) -> AiemError:
    return AiemError(f"{path} is damaged. The same command makes it again")


def save_array(path: epath.Path, array: np.ndarray) -> None:
    content = io.BytesIO()
    np.save(content, array)
    checksum = zlib.crc32(content.getbuffer())
    content.write(MARK + checksum.to_bytes(4))
    with files.whole_file(path) as file:
        file.write(content.getbuffer())


def read_bytes(path: epath.Path) -> np.ndarray:
    """uint8 [size]. A local file is mapped, so only what is used is read."""
    if files.is_remote(path) or not path.stat().length:
        return np.frombuffer(path.read_bytes(), np.uint8)
    with open(path, "rb") as file:
        return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)


def as_array(raw: np.ndarray) -> np.ndarray | None:
    """The array in a file's bytes, with no copy. None if its header or its length is wrong."""
    header = _HEADER.match(raw[:LONGEST_HEADER].tobytes())
    if not header or int.from_bytes(header[1], "little") != header.end() - header.end(1):
        return None
    shape, dtype = list(map(int, re.findall(rb"\d+", header[4]))), np.dtype(header[2].decode())
    if len(raw) - header.end() - math.prod(shape) * dtype.itemsize not in (0, TRAILER):
        return None
    return np.ndarray(shape, dtype, raw, header.end(), order="F" if header[3] == b"True" else "C")


def read_rows(path: epath.Path, first: int, into: np.ndarray) -> None:
    """Consecutive rows of a local file whose header is sound, straight into an array."""
    with open(path, "rb") as file:
        if not (header := _HEADER.match(file.read(LONGEST_HEADER))):
            raise damaged(path)
        file.seek(header.end() + first * into[0].nbytes)
        file.readinto(into.data)


def is_sound(raw: np.ndarray) -> bool:
    """Format version 1 has no checksums. There, damage shows only as a block of zeros."""
    if (array := as_array(raw)) is None:
        return False
    if (len(raw) - array.nbytes) % np.lib.format.ARRAY_ALIGN:
        return raw[-TRAILER:].tobytes() == MARK + zlib.crc32(raw[:-TRAILER].data).to_bytes(4)
    blocks = raw[: len(raw) - len(raw) % ZEROED_BLOCK].view(np.uint64)
    return bool(blocks.reshape(-1, ZEROED_BLOCK // 8).any(1).all())


def load_array(path: epath.Path) -> np.ndarray | None:
    """None if it is absent or damaged."""
    return as_array(raw) if path.exists() and is_sound(raw := read_bytes(path)) else None


def write_note(path: epath.Path, value: Any) -> None:
    files.write_text(path, json.dumps({"value": value, "digest": files.digest(value)}))


def read_note(path: epath.Path) -> Any:
    """The JSON-like value, or None if it is absent or damaged."""
    try:
        note = json.loads(path.read_bytes())
        return note["value"] if note["digest"] == files.digest(note["value"]) else None
    except (FileNotFoundError, ValueError, TypeError, KeyError):
        return None
