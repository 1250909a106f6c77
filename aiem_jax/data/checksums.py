"""Arrays and notes in the store, which show any damage so that they can be made again.

An array is an ordinary .npy file with a CRC-32 after its data, where NumPy does not look.
"""

import io
import json
import tokenize
import zlib
from typing import Any

import numpy as np
from etils import epath

from aiem_jax.platform import files

MARK = b"CRC-32 :"
TRAILER = len(MARK) + 4
LONGEST_HEADER = 1024
HEADER_ERRORS = (ValueError, TypeError, SyntaxError, tokenize.TokenError)  # all from np.load
ZEROED_BLOCK = 64  # bytes; no encoder gives so many zeros in a row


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
    return np.asarray(np.memmap(path, mode="r"))


def as_array(raw: np.ndarray) -> np.ndarray | None:
    """The array in a file's bytes, with no copy. None if its header or its length is wrong."""
    header = io.BytesIO(raw[:LONGEST_HEADER].tobytes())
    try:
        np.lib.format.read_magic(header)
        shape, by_column, dtype = np.lib.format.read_array_header_1_0(header)
        if dtype.kind not in "fi":
            return None
        array = np.ndarray(shape, dtype, raw, header.tell(), order="F" if by_column else "C")
    except HEADER_ERRORS:
        return None
    return array if len(raw) - header.tell() - array.nbytes in (0, TRAILER) else None


def read_rows(path: epath.Path, first: int, into: np.ndarray) -> None:
    """Consecutive rows of a local file whose header is sound, straight into an array."""
    with open(path, "rb") as file:
        np.lib.format.read_magic(file)
        np.lib.format.read_array_header_1_0(file)
        file.seek(first * into[0].nbytes, io.SEEK_CUR)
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
