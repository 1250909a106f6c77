"""Tells a cut-off file by its structure. FFmpeg reads most of them as if they were just short.

A raw stream states no length, and nor does a broadcast format that was cut exactly between two
packets. Such a file cannot be told from a shorter video. In local files other than MP4 and MOV, the
reader looks for zero-filled gaps at 64 places.
"""

import os
import re
from typing import BinaryIO

_EBML_MAGIC = b"\x1a\x45\xdf\xa3"
_EBML_MEDIA = (b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75", b"\xa3", b"\xa0")  # segment to block
_MP4_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free", b"styp")
_TS_PACKET, _TS_SYNC = 188, b"\x47"
_PS_PACK = b"\0\0\1\xba"
_ASF_MAGIC, _ASF_PROPERTIES = b"\x30\x26\xb2\x75", b"\xa1\xdc\xab\x8c\x47\xa9\xcf\x11"
_MXF_HEADER = b"\x06\x0e\x2b\x34\x02\x05\x01\x01"
_DV_FRAME_BYTES = {b"\x1f\x07\x00\x3f": 120_000, b"\x1f\x07\x00\xbf": 144_000}  # NTSC and PAL
_Y4M_HEADER = re.compile(rb"YUV4MPEG2 W(\d+) H(\d+)(?:.* C(mono|4\d\d)(alpha|p?\d+)?)?.*\n")
_Y4M_CHROMA_STEPS = {b"420": (2, 2), b"422": (2, 1), b"411": (4, 1), b"444": (1, 1)}
_LONGEST_PACKET = 1 << 17  # of Ogg and MPEG-PS, with room to spare
_BLANK_BYTES = 1 << 15  # more zeros in a row than padding or a block of silence has
_MOST_ZEROS_COUNTED = 1 << 28  # more than two uncompressed 8K frames
_PROBES = 64


def is_cut_off(file: BinaryIO) -> bool:
    """Whether a seekable file ends inside a part whose size it states. Leaves it at its start."""
    file.seek(0, os.SEEK_END)
    size = file.tell()
    head = _read(file, 0, 4096)
    try:
        if head[4:8] in _MP4_FIRST_BOXES:
            return _mp4_overruns(file, size)
        tail = _read(file, max(0, size - _LONGEST_PACKET), _LONGEST_PACKET)
        if head.startswith(_EBML_MAGIC):
            return _matroska_overruns(file, size)
        if head.startswith(b"RIFF"):
            return _riff_overruns(file, size)
        if head.startswith(_PS_PACK):
            return _program_stream_overruns(tail[max(0, tail.rfind(_PS_PACK)) :])
        if head.startswith(b"OggS"):
            return _ogg_overruns(tail[max(0, tail.rfind(b"OggS\0")) :])
        if head.startswith(b"FLV"):  # a tag is followed by its size, give or take its header
            last = int.from_bytes(tail[-4:])
            stated = int.from_bytes(_read(file, max(0, size - 3 - last), 3))
            return last > 0 and (last > size or not 0 <= last - stated <= 15)
        if head.startswith(_MXF_HEADER) and len(head) > 64:  # it says where the footer is
            at = 17 + 24 + (head[16] & 0x7F if head[16] > 0x7F else 0)
            return int.from_bytes(head[at : at + 8]) >= size
        if head.startswith(_ASF_MAGIC) and (at := head.find(_ASF_PROPERTIES)) > 0:
            is_broadcast = head[at + 88 : at + 89] == b"\1"  # and then it knows no size
            return not is_broadcast and int.from_bytes(head[at + 40 : at + 48], "little") > size
        if head[:4] in _DV_FRAME_BYTES:
            return size % _DV_FRAME_BYTES[head[:4]] != 0
        if y4m := _Y4M_HEADER.match(head):
            return _y4m_overruns(file, size, y4m)
        if head.startswith((b"GIF87a", b"GIF89a")):
            return _gif_overruns(file, size)
        return any(  # camcorders put a time of 4 bytes before each packet
            head[extra :: _TS_PACKET + extra][:3] == 3 * _TS_SYNC and size % (_TS_PACKET + extra)
            for extra in (0, 4)
        )
    finally:
        file.seek(0)


def final_zeros(file: BinaryIO) -> int:
    """How many zeros end the file, if they are enough to be room that a downloader reserved."""
    size, zeros = file.seek(0, os.SEEK_END), 0
    if _read(file, 4, 4) not in _MP4_FIRST_BOXES:  # there, the index tells
        while zeros < min(size, _MOST_ZEROS_COUNTED):
            count = min(_LONGEST_PACKET, size - zeros)
            rest = _read(file, size - zeros - count, count).rstrip(b"\0")
            zeros += count - len(rest)
            if rest:
                break
    file.seek(0)
    return zeros if zeros > min(_BLANK_BYTES, size // 8) else 0


def holes(file: BinaryIO) -> list[int]:
    """Places, of a sample over the whole file, where a long run of zeros starts."""
    size = file.seek(0, os.SEEK_END)
    count = min(_BLANK_BYTES, size // 8)
    places = range(0, size - count, size // _PROBES + 1) if count >= 512 else ()
    found = [
        at for at in places if not any(_read(file, at, 64)) and not any(_read(file, at, count))
    ]
    file.seek(0)
    return found


def _read(file: BinaryIO, offset: int, count: int) -> bytes:
    file.seek(offset)
    return file.read(count)


def _mp4_overruns(file: BinaryIO, size: int) -> bool:
    offset, fragmented = 0, False
    while offset + 8 <= size:
        header = _read(file, offset, 16)
        fragmented |= header[4:8] == b"moof"
        if fragmented and not any(header):
            return True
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
        if length == 0xFFFFFFFF or abs(length - 2**31) < 2**16:  # written to a pipe
            break
        offset += 8 + length
    return offset > size


def _program_stream_overruns(last_pack: bytes) -> bool:
    mpeg2 = len(last_pack) > 13 and last_pack[4] >> 6 == 1
    offset = 14 + (last_pack[13] & 7) if mpeg2 else 12
    while last_pack[offset : offset + 3] == b"\0\0\1" and last_pack[offset + 3 :][:1] != b"\xb9":
        offset += 6 + int.from_bytes(last_pack[offset + 4 : offset + 6])
    return offset > len(last_pack)


def _ogg_overruns(last_page: bytes) -> bool:
    parts = int.from_bytes(last_page[26:27])
    return 27 + parts + sum(last_page[27 : 27 + parts]) > len(last_page)


def _y4m_overruns(file: BinaryIO, size: int, header: re.Match[bytes]) -> bool:
    """Whether the last frame's pixels fail to follow a line that starts a frame."""
    width, height, chroma, variant = int(header[1]), int(header[2]), header[3], header[4]
    samples = width * height * (2 if variant == b"alpha" else 1)
    if steps := _Y4M_CHROMA_STEPS.get(chroma or b"420"):
        samples += 2 * -(-width // steps[0]) * -(-height // steps[1])
    start = size - samples * (1 if variant in (None, b"alpha") else 2)  # two bytes over 8 bits
    before = _read(file, max(0, start - 80), min(80, start)) if start > 0 else b""
    return not re.search(rb"FRAME.*\n\Z", before)


def _gif_overruns(file: BinaryIO, size: int) -> bool:
    def palette_bytes(flags_at: int) -> int:
        flags = int.from_bytes(_read(file, flags_at, 1))
        return 6 << (flags & 7) if flags & 0x80 else 0

    if _read(file, size - 2, 2) == b"\0;":  # the trailer, which some encoders omit or write past
        return False
    offset = 13 + palette_bytes(10)
    while (kind := _read(file, offset, 1)) in (b"!", b","):  # an extension, or a picture
        offset += 2 if kind == b"!" else 11 + palette_bytes(offset + 9)
        while length := int.from_bytes(_read(file, offset, 1)):
            offset += 1 + length
        offset += 1
    return offset > size
