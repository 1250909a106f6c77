"""What an address stands for on disk, be it a video, a folder of frames or feature arrays."""

import os

from aiem_jax.media import arrays
from aiem_jax.media.frame_folders import frame_files
from aiem_jax.media.rates import split_rate
from aiem_jax.platform import files


def files_of(address: str) -> list[str]:
    path, fps = split_rate(address)
    if fps and files.absolute(path).is_dir():
        return list(map(os.fspath, frame_files(path)))
    return [arrays.split(path)[0]]


def digest(address: str) -> str:
    """Changes when the content does, wherever it lies."""
    if arrays.split(address)[1]:
        return arrays.digest(address)
    digests = list(map(files.file_digest, files_of(address)))
    return digests[0] if len(digests) == 1 else files.digest(digests)
