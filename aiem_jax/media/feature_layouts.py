"""Which axis of a set's arrays is time. One array cannot say so, but videos of other lengths do.

Time is the axis that varies between videos, or else the first axis. `data.feature_rows` overrides
that choice.
"""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from aiem_jax.errors import AiemError
from aiem_jax.media import features
from aiem_jax.media.features import Layout

SAMPLE = 16  # videos, from the shortest to the longest
_LEAST_BACKBONE_WIDTH = 256
_MOST_ROWS_A_SECOND = 60
log = logging.getLogger(__name__)


class _Seen(NamedTuple):
    """One stream of one video."""

    shape: tuple[int, ...]
    duration: float | None
    label: str
    described: str


def survey(
    files: Mapping[str, Sequence[str]], durations: Mapping[str, float | None], axis: int | None
) -> list[Layout]:
    """The layout that most of the videos have. `axis` is that of time, if the user gave it."""
    names = sorted(files, key=lambda name: (durations[name] or 0, name))
    picks = sorted({round(step * (len(names) - 1) / (SAMPLE - 1)) for step in range(SAMPLE)})
    videos, errors = [], []
    for name in (names[pick] for pick in picks):
        try:
            videos.append(_streams_seen(files[name], durations[name]))
        except AiemError as error:
            errors.append(error)
    if not videos:
        raise errors[0]
    usual = Counter(map(_ranks, videos)).most_common(1)[0][0]
    alike = [video for video in videos if _ranks(video) == usual]
    return [_layout(stream, axis) for stream in zip(*alike, strict=True)]


def _streams_seen(addresses: Sequence[str], duration: float | None) -> list[_Seen]:
    streams = features.read_streams(*addresses)
    seen = []
    for array, label in zip(streams, features.labels_of(streams), strict=True):
        if not features.widths_by_axis(shape := features.squeezed(array.values).shape):
            raise features.shape_error(array)
        seen.append(_Seen(shape, duration, label, str(array)))
    return seen


def _ranks(video: Sequence[_Seen]) -> tuple[int, ...]:
    return tuple(len(stream.shape) for stream in video)


def _layout(seen: Sequence[_Seen], axis: int | None) -> Layout:
    # The size of each axis that most videos have, and how many have it.
    sizes = [Counter(size).most_common(1)[0] for size in zip(*(s.shape for s in seen), strict=True)]
    usual = tuple(size for size, _ in sizes)
    if axis is None and sizes[1][1] < sizes[0][1] and _second_axis_grows(seen, sizes[1][1]):
        axis = 1
    elif axis is None:
        axis = _axis_of_fixed_shape(usual, seen) if sizes[0][1] == len(seen) else 0
    if axis not in (widths := features.widths_by_axis(usual)):
        raise AiemError(
            f"{seen[0].described} has more than {features.MOST_CROPS} crops a row: average or "
            "flatten them"
        )
    return Layout(widths[axis], seen[0].label, axis)


def _second_axis_grows(seen: Sequence[_Seen], alike: int) -> bool:
    """With the videos' length, and not because a few files are of another width."""
    timed = [(stream.shape[1], stream.duration) for stream in seen if stream.duration]
    if not timed:
        return 2 * alike <= len(seen)
    (first, shortest), (last, longest) = timed[0], timed[-1]
    rates = [size / duration for size, duration in timed]
    steady = max(rates) < 1.15 * min(rates)
    return steady or (2 * alike <= len(seen) and first < last and shortest < longest)


def _axis_of_fixed_shape(shape: tuple[int, ...], seen: Sequence[_Seen]) -> int:
    """Rows come first, as the docs ask, unless the shape gives cause for doubt."""
    first, second = shape[:2]
    durations = [stream.duration for stream in seen if stream.duration]
    same_length = bool(durations) and max(durations) < 1.1 * min(durations)

    def counts_seconds(size: int) -> bool:
        return bool(durations) and all(abs(size - duration) <= 1 for duration in durations)

    if len(shape) == 3:
        doubt, other = first in (3, 5, 10) and not counts_seconds(first), "[crops, rows, width]"
    else:
        like_a_width = first > second and first >= _LEAST_BACKBONE_WIDTH and first % 16 == 0
        too_fast = bool(durations) and first > _MOST_ROWS_A_SECOND * max(durations)
        doubt = like_a_width and (too_fast or counts_seconds(second) or not same_length)
        other = "[width, rows]"
    advice = (
        f"every video's array is shaped like {seen[0].described}, which may be transposed, as "
        f"{other}. Say which axis is time, with --config.data.feature_rows=first or second"
    )
    if doubt:
        raise AiemError(advice)
    if len(shape) == 2 and first > second and counts_seconds(second):
        log.warning("Reading %d rows of width %d, but %s", first, second, advice)
    return 0
