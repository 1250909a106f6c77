"""Turns decoded frames into upright RGB arrays. Stored tokens depend on every bit of this.

Rotation, mirroring, pixel shape and colour information are applied. A model gets the picture
squashed to a square, with an antialiased bicubic filter.
"""

from dataclasses import dataclass, field
from typing import Self

import av
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter

from aiem_jax.media import filters

# Bicubic, widened when shrinking (so antialiased), and the same on every processor.
_RESIZE = (
    Interpolation.BICUBIC
    | Interpolation.ACCURATE_RND
    | Interpolation.BITEXACT
    | Interpolation.FULL_CHR_H_INT
    | Interpolation.FULL_CHR_H_INP
)
_CONVERTIBLE_COLORSPACES = (0, 1, 2, 4, 5, 6, 7, 9)  # AVColorSpace; others are read as BT.601
_MAX_PIXEL_ASPECT = 8.0  # anything beyond is a broken header


@dataclass
class Display:
    """How a stream's stored pixels are meant to be shown."""

    pixel_aspect: float = 1.0
    transposed: bool = False
    row_step: int = 1  # -1 flips, after any transposition
    column_step: int = 1
    _scaler: VideoReformatter = field(default_factory=VideoReformatter)
    _fields: filters.Chain = field(default_factory=filters.Chain)
    _tones: filters.Chain = field(default_factory=filters.Chain)
    _hdr_scaler: VideoReformatter = field(default_factory=VideoReformatter)

    @classmethod
    def of(cls, first: av.VideoFrame, pixel_aspect: float) -> Self:
        if not 1 / _MAX_PIXEL_ASPECT <= pixel_aspect <= _MAX_PIXEL_ASPECT:
            pixel_aspect = 1.0
        matrix = first.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls(pixel_aspect)
        # A stored (x, y) is shown at (ax + cy, bx + dy).
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        if abs(b) > abs(a):
            return cls(pixel_aspect, True, -1 if b < 0 else 1, -1 if c < 0 else 1)
        return cls(pixel_aspect, False, -1 if d < 0 else 1, -1 if a < 0 else 1)

    def shape(self, frame: av.VideoFrame) -> tuple[int, int]:
        """Height and width on display."""
        height, width = frame.height, max(1, round(frame.width * self.pixel_aspect))
        return (width, height) if self.transposed else (height, width)

    def picture(self, frame: av.VideoFrame, shape: tuple[int, int]) -> np.ndarray:
        """uint8 [*shape, 3], upright, in memory of its own."""
        height, width = shape[::-1] if self.transposed else shape
        if frame.colorspace not in _CONVERTIBLE_COLORSPACES:
            frame.colorspace = 2
        if frame.interlaced_frame:
            frame = self._fields(frame, filters.ONE_FIELD)
        if filters.is_hdr(frame):  # after shrinking, which leaves little to do
            small = self._hdr_scaler.reformat(
                frame, width, height, filters.HDR_FORMAT, interpolation=_RESIZE, threads=1
            )
            frame = self._tones(small, filters.tone_mapping(frame))
        pixels = self._scaler.reformat(
            frame, width, height, "rgb24", interpolation=_RESIZE, threads=1
        ).to_ndarray()
        if self.transposed:
            pixels = pixels.transpose(1, 0, 2)
        return pixels[:: self.row_step, :: self.column_step].copy()
