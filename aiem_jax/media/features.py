"""Feature files: a [rows, width] array for each video and stream, evenly spread over the video."""

import math
import zipfile
from collections.abc import Sequence

import numpy as np
from etils import epath

from aiem_jax.errors import AiemError
from aiem_jax.platform.files import PathLike

LARGEST_BYTES = 4 << 30


def read_streams(path: PathLike) -> list[np.ndarray]:
    """The array of a .npy file, or the matrices of a .npz file in the order of their names."""
    file = epath.Path(path)
    too_large = AiemError(f"{file} holds more than the limit of {LARGEST_BYTES >> 30} GB")
    try:
        if file.stat().length > LARGEST_BYTES:
            raise too_large
        with file.open("rb") as opened:
            loaded = np.load(opened, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                arrays = [loaded]
            elif sum(entry.file_size for entry in loaded.zip.infolist()) > LARGEST_BYTES:
                raise too_large
            else:
                arrays = [loaded[name] for name in sorted(loaded.files)]
    except (ValueError, EOFError, OSError, MemoryError, zipfile.BadZipFile) as error:
        raise AiemError(f"{file} is not a whole NumPy file of numbers: {str(error)[:80]}") from None
    # Pooled feature maps are often saved as [rows, width, 1, 1].
    streams = [
        array.reshape(array.shape[:2])
        for array in arrays
        if array.ndim >= 2
        and array.size == math.prod(array.shape[:2]) > 0
        and array.dtype.kind in "fiub"
    ]
    if not streams:
        shapes = ", ".join(f"{array.dtype}{list(array.shape)}" for array in arrays)
        raise AiemError(f"{file} holds {shapes or 'nothing'}, and no [rows, width] numbers")
    if not all(np.isfinite(stream).all() for stream in streams):
        raise AiemError(f"{file} holds NaN or infinity")
    return streams


def resample(streams: Sequence[np.ndarray], duration: float, times: Sequence[float]) -> np.ndarray:
    """[times, total width]: for each time, the mean of the rows since the time before.

    Each stream is scaled to a root mean square of 1, so that none drowns the others.
    """
    columns = []
    for stream in streams:
        rows = len(stream)
        ends = (np.floor(np.asarray(times) / duration * rows + 1e-6).astype(int) + 1).clip(1, rows)
        starts = np.minimum(np.r_[0, ends[:-1]][: len(ends)], ends - 1)
        means = np.zeros((len(ends), stream.shape[1]))
        for index, (start, end) in enumerate(zip(starts, ends, strict=True)):
            means[index] = stream[start:end].mean(0, np.float64)
        columns.append(means / np.sqrt(np.square(means).mean(1, keepdims=True) + 1e-30))
    return np.concatenate(columns, 1).astype(np.float16)
