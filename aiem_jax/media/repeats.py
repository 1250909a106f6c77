"""Recognises a server that sends the same video again from its start."""

import zlib
from array import array
from collections.abc import Iterator

import av

_MOST_PACKETS = 100_000  # about an hour


class RepeatedError(Exception):
    """A connection gave all that the one before it did, and no more."""


class Repeats:
    """Checksums of the first packets of the latest connection to one address."""

    def __init__(self) -> None:
        self._seen = array("I")

    def without(self, packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
        """A new connection's packets, from the first that differs from the last connection's."""
        seen, same, differs = self._seen, 0, False
        for packet in packets:
            if not packet.size:
                continue
            checksum = zlib.crc32(packet)
            if not differs and same < len(seen) and seen[same] == checksum:
                if (same := same + 1) == _MOST_PACKETS:
                    raise RepeatedError
                continue
            if not differs:
                differs = True
                del seen[same:]
            if len(seen) < _MOST_PACKETS:
                seen.append(checksum)
            yield packet
        if not differs and 0 < same == len(seen):
            raise RepeatedError
