"""What one training step reads."""

from typing import Any, NamedTuple

import numpy as np

from aiem_jax.text.packing import Balanced
from aiem_jax.text.tokens import Packed

Array = Any  # NumPy's on the host, JAX's on the devices


class Example(NamedTuple):
    """One row of a batch, before its images are fetched."""

    images: np.ndarray  # int32 [S x I]: which of the video's images, or -1 past its end
    targets: Packed | Balanced
    retrieves: bool


class Batch(NamedTuple):
    """B videos of S segments of I images. It holds stored tokens or pixels, never both."""

    valid: Array  # bool [B, S, I], false past the video's end
    videos: Array  # int32 [B]: each one's number among the training videos
    retrieves: Array  # bool [B]: mixed training's coin
    targets: Packed | Balanced  # [B, T]
    pooled: Array = None  # float16 [B, S, I, E]
    tokens: Array = None  # float16 [B, S, I, M, D]
    pixels: Array = None  # uint8 [B, S, I, H, W, 3]
