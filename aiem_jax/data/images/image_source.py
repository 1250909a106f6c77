"""What every source of captioned images gives: samples by number."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

MOST_IMAGE_BYTES = 64 << 20


class Sample(NamedTuple):
    name: str  # for messages
    image: bytes  # still encoded
    captions: Sequence[str]


class ImageSource(Protocol):
    fingerprint: str  # of the samples; the same wherever they are copied to
    stamp: str  # changes whenever one of the files does

    def __len__(self) -> int: ...

    def read(self, index: int) -> Sample: ...
