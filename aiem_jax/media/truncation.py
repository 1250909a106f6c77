"""Tells a cut-off file by its structure. FFmpeg reads most of them as if they were just short."""

import os
from typing import BinaryIO

_EBML_MAGIC = b"\x1a\x45\xdf\xa3"
_EBML_MEDIA = (b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75", b"\xa3", b"\xa0")  # segment to block
_MP4_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free", b"styp")
_TS_PACKET, _TS_SYNC = 188, b"\x47"


def is_cut_off(file: BinaryIO) -> bool:
    """Whether a seekable file ends inside a part whose size it states. Leaves it at its start."""
    file.seek(0, os.SEEK_END)
    size = file.tell()
    head = _read(file, 0, 3 * _TS_PACKET)
    try:
        if head[4:8] in _MP4_FIRST_BOXES:
            return _mp4_overruns(file, size)
        if head.startswith(_EBML_MAGIC):
            return _matroska_overruns(file, size)
        if head.startswith(b"RIFF"):
            return _riff_overruns(file, size)
        return head[::_TS_PACKET] == 3 * _TS_SYNC and size % _TS_PACKET != 0
    finally:
        file.seek(0)


def _read(file: BinaryIO, offset: int, count: int) -> bytes:
    file.seek(offset)
    return file.read(count)


def _mp4_overruns(file: BinaryIO, size: int) -> bool:
    offset = 0
    while offset + 8 <= size:
        header = _read(file, offset, 16)
        length = int.from_bytes(header[:4])
        if length == 1:
            length = int.from_bytes(header[8:])
        if length < 8:  # 0 means "to the end of the file"
            break
        offset += length
        if offset > size:  # phones append trailers that are no boxes
            return header[4:8] in (b"mdat", b"moov", b"moof")
    return False


def _matroska_overruns(file: BinaryIO, size: int) -> bool:
    offset = 0
    while offset < size:
        header = _read(file, offset, 12).ljust(12, b"\0")
        # An id, then a length. Leading zero bits say how many more bytes each has.
        id_bytes = 9 - header[0].bit_length()
        length_bytes = 9 - header[id_bytes].bit_length()
        if id_bytes > 4 or length_bytes > 8:
            break
        unknown = (1 << 7 * length_bytes) - 1
        length = int.from_bytes(header[id_bytes : id_bytes + length_bytes]) & unknown
        offset += id_bytes + length_bytes + (0 if length == unknown else length)
        if offset > size:
            return header[:id_bytes] in _EBML_MEDIA
    return False


def _riff_overruns(file: BinaryIO, size: int) -> bool:
    offset = 0
    while offset < size and (header := _read(file, offset, 8)).startswith(b"RIFF"):
        length = int.from_bytes(header[4:], "little")
        if length == 0xFFFFFFFF:  # written to a pipe
            break
        offset += 8 + length
    return offset > size
