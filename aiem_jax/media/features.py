"""One video's feature streams: [rows, width] arrays, each evenly spread over the video.

Axes of size 1 are dropped, and a few crops are averaged. Vectors, text and timestamps are ignored,
so save a single feature as `[rows, 1]`. Rows are averaged down to the model's frame rate, and
scaled to a root mean square of 1. A single feature goes through `arcsinh` instead.

A trained model recognises its streams by their widths, and by words such as `rgb` in their paths.
If neither tells them apart, give them in the order of training. Exports of format version 1 know
only the endings of their files' names.
"""

import functools
import logging
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aiem_jax.errors import AiemError, some_of
from aiem_jax.media import arrays
from aiem_jax.media.arrays import Array
from aiem_jax.platform.files import PathLike

MOST_CROPS = 10  # crops that are averaged; a longer third axis holds patches, joints or objects
MOST_STREAMS = 64  # feature streams of a video
_TIME_WORDS = re.compile(
    r"(time|timestamp|stamp|start|end|second|sec|segment|span|window|duration)s?"
    r"|ts|pts|ms|fps|idx|index|indices|mask"
)
log = logging.getLogger(__name__)


class Layout(NamedTuple):
    """What one stream looks like in every video's files."""

    width: int
    label: str = ""  # the words of its path that tell it from the other streams
    axis: int = 0  # the one that runs through time, of those that `squeezed` leaves


def read_arrays(addresses: Sequence[PathLike]) -> list[Array]:
    """All that could be streams. Scalars, vectors and text are an extractor's notes."""
    found = [array for address in addresses for array in arrays.read(address)]
    matrices = [array for array in found if is_matrix(array)]
    where = ", ".join(map(str, addresses))
    if not matrices:
        shapes = some_of(f"{a.values.dtype}{list(a.values.shape)}" for a in found)
        raise AiemError(f"{where} holds {shapes or 'nothing'}, and no [rows, width] numbers")
    if len(matrices) > MOST_STREAMS:
        raise AiemError(
            f"{where} holds {len(matrices):,} arrays, and a video may have {MOST_STREAMS} streams: "
            "name one video's as FILE::NAME"
        )
    return matrices


def read_streams(*addresses: PathLike) -> list[Array]:
    """Without the matrices that only hold times."""
    matrices = read_arrays(addresses)
    if not (streams := [array for array in matrices if not is_timing(array)]):
        raise AiemError(f"{matrices[0]} holds times, and there are no features beside it")
    return streams


def is_matrix(array: Array) -> bool:
    return array.values.ndim >= 2 and array.values.size > 0 and array.values.dtype.kind in "fiub"


def is_timing(array: Array) -> bool:
    """Whether a matrix says when the rows are, and not what they show."""
    values = squeezed(array.values)
    if values.ndim > 2:
        return False
    narrow = min(values.shape) <= 3
    name = array.name.rpartition("/")[2] or _stem(array.file)
    if any(map(_TIME_WORDS.fullmatch, _words(name))) and (narrow or values.dtype.kind != "f"):
        return True
    if not narrow or max(values.shape) < 5 or values.min() < 0 or values.max() <= 1:
        return False
    steps = np.diff(values.astype(float), axis=int(np.argmax(values.shape)))
    # The last window may be cut to the video's end.
    return bool((steps >= 0).all() and (steps == 0).sum() <= min(values.shape))


def squeezed(values: np.ndarray) -> np.ndarray:
    """Without axes of size 1, as of a batch or a pooled feature map, down to two axes."""
    while values.ndim > 2 and 1 in values.shape:
        values = values.squeeze(values.ndim - 1 - values.shape[::-1].index(1))
    return values


def widths_by_axis(shape: Sequence[int]) -> dict[int, int]:
    """Each axis that could be time, with the width that the stream then has."""
    if len(shape) == 2:
        return {0: shape[1], 1: shape[0]}
    return {axis: shape[2] for axis in (0, 1) if len(shape) == 3 and shape[1 - axis] <= MOST_CROPS}


def shape_error(array: Array) -> AiemError:
    return AiemError(
        f"{array} is neither [rows, width] nor [rows, up to {MOST_CROPS} crops, width]: average or "
        "flatten its other axes"
    )


def labels_of(found: Sequence[Array]) -> list[str]:
    """For each array, the words that tell it from the others, such as `rgb` and `flow`.

    They come from its name, file and folder, and from higher folders only where those are alike.
    """
    paths = [
        (a.name, _stem(a.file), *reversed(os.path.dirname(os.path.abspath(a.file)).split("/")))
        for a in found
    ]
    depth = 3
    while len({path[:depth] for path in paths}) < len(set(paths)):
        depth += 1
    words = [_words(" ".join(path[:depth])) for path in paths]
    return [" ".join(sorted(own - set.intersection(*words))) for own in words]


def arranged(found: Sequence[Array], layouts: Sequence[Layout]) -> list[Array]:
    """An array for each layout, chosen by width, then by name, then by the order given."""
    if len(found) > len(layouts):
        found = [array for array in found if not is_timing(array)]
    if len(found) > len(layouts):  # such as boxes, where a model was trained without them
        found = [array for array in found if squeezed(array.values).ndim == 2]
    if len({array[:2] for array in found}) < len(found):
        raise AiemError(f"a stream is given twice among {some_of(map(str, found))}")
    widths = [widths_by_axis(squeezed(array.values).shape) for array in found]
    for array in (array for array, options in zip(found, widths, strict=True) if not options):
        raise shape_error(array)
    labels = labels_of(found)
    pairs = sorted(
        (-len(_words(label) & _words(layout.label)), fits.get(layout.axis) != layout.width, to, at)
        for to, layout in enumerate(layouts)
        for at, (label, fits) in enumerate(zip(labels, widths, strict=True))
        if layout.width in fits.values()
    )
    chosen: dict[int, int] = {}
    for *_, to, at in pairs:
        if to not in chosen and at not in chosen.values():
            chosen[to] = at
    if not len(chosen) == len(layouts) == len(found):
        raise AiemError(
            f"{some_of(map(str, found))}: streams of widths {[w[min(w)] for w in widths]}, "
            f"not {[layout.width for layout in layouts]}"
        )
    if (order := [chosen[to] for to in range(len(layouts))]) != sorted(order):
        _say_once(f"Streams are read in the order of training: {_named(layouts)}")
    return [found[at] for at in order]


def rows_of(array: Array, layout: Layout) -> np.ndarray:
    """[rows, width], with any crops averaged."""
    values = squeezed(array.values)
    axes = [axis for axis, width in widths_by_axis(values.shape).items() if width == layout.width]
    values = np.moveaxis(values, layout.axis if layout.axis in axes else axes[0], 0)
    if not np.isfinite(values).all():
        raise AiemError(f"{array} holds NaN or infinity")
    return values.mean(1, np.float32) if values.ndim == 3 else values


def resample(
    streams: Sequence[np.ndarray], duration: float, times: Sequence[float], signs: bool = False
) -> np.ndarray:
    """[times, total width]: for each time, the mean of the rows since the time before.

    Each stream's rows are scaled to a root mean square of 1, so that none drowns the others. That
    leaves only the sign of a lone column, so it is compressed instead, unless `signs` are wanted.
    """
    columns = []
    for stream in streams:
        rows, width = stream.shape
        ends = (np.floor(np.asarray(times) / duration * rows + 1e-6).astype(int) + 1).clip(1, rows)
        starts = np.minimum(np.r_[0, ends[:-1]][: len(ends)], ends - 1)
        means = np.zeros((len(ends), width))
        for index, (start, end) in enumerate(zip(starts, ends, strict=True)):
            means[index] = stream[start:end].mean(0, np.float64)
        if width == 1 and not signs:
            columns.append(np.arcsinh(means))
        else:
            columns.append(means / np.sqrt(np.square(means).mean(1, keepdims=True) + 1e-30))
    return np.concatenate(columns, 1).astype(np.float16)


def _stem(file: str) -> str:
    return os.path.splitext(os.path.basename(file))[0]


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.lower()))


def _named(layouts: Sequence[Layout]) -> str:
    return ", ".join(layout.label or f"{layout.width} wide" for layout in layouts)


@functools.cache
def _say_once(message: str) -> None:
    log.info(message)
