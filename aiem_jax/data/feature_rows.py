"""Turns a video's feature files into the rows that a model reads."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from aiem_jax.data.input_spec import InputSpec
from aiem_jax.data.visual_tokens import VisualTokens
from aiem_jax.errors import AiemError
from aiem_jax.media import arrays, feature_layouts, features
from aiem_jax.media.features import Layout
from aiem_jax.platform import files
from aiem_jax.settings import Settings
from aiem_jax.text.time_tokens import time_format

# A stream that falls short of both is a stub, or was cut off.
FEW_ROWS, LONG_ROW_SECONDS = 8, 5
# Of a set's steady rate, what a video needs: in the set, and when a trained model is given it.
LEAST_RATE_IN_SET, LEAST_RATE_LATER = 0.6, 0.25
MOST_SECONDS = 7 * 24 * 3600  # of a video that has no pictures
_LOST_ROWS = 2  # extractors drop the last windows that do not fit
log = logging.getLogger(__name__)


class Video(Protocol):
    @property
    def files(self) -> Sequence[str]: ...
    @property
    def duration(self) -> float: ...
    @property
    def rows(self) -> Sequence[int]: ...


class Streams(NamedTuple):
    """One video's."""

    sources: list[arrays.Array]
    rows: list[np.ndarray]  # each [rows, width]
    duration: float
    as_stored: bool  # every array is read, and none is turned, averaged or one wide


def survey(
    found: Mapping[str, Sequence[str]], durations: Mapping[str, float | None], settings: Settings
) -> list[Layout]:
    axis = {"first": 0, "second": 1}.get(settings.data.feature_rows)
    return feature_layouts.survey(found, durations, axis)


def read_streams(
    paths: Sequence[str], duration: float | None, settings: Settings, layouts: Sequence[Layout]
) -> Streams:
    """`duration` is the annotated one, if there is any."""
    matrices = features.read_arrays(paths)
    sources = features.arranged(matrices, layouts)
    rows = list(map(features.rows_of, sources, layouts))
    rate = settings.data.features_per_second
    duration = duration or (len(rows[0]) / rate if rate else None)
    if not duration or not 0 < duration <= MOST_SECONDS:
        raise AiemError(
            "feature files need a duration of up to a week: annotate it, or train with "
            "--config.data.features_per_second"
        )
    for source, own in zip(sources, rows, strict=True):
        if len(own) < min(FEW_ROWS, duration / LONG_ROW_SECONDS):
            raise AiemError(f"{source} has too few rows for a video of {duration:g} s")
    as_stored = len(matrices) == len(rows) and all(
        stored is source and stored.values.shape[:2] == own.shape and not layout.axis
        for stored, source, own, layout in zip(matrices, sources, rows, layouts, strict=True)
    )
    return Streams(sources, rows, duration, as_stored and all(own.shape[1] > 1 for own in rows))


def row_count(settings: Settings, duration: float) -> int:
    """Of the rows that a model reads."""
    if settings.rows_are_shares:
        return max(1, round(duration / settings.time.frame_seconds))
    return time_format(settings.time).frame_count(duration)


def row_times(settings: Settings, duration: float) -> np.ndarray:
    """The second up to which each row that a model reads may know the video."""
    if not settings.rows_are_shares:
        return np.array(list(time_format(settings.time).frame_times(duration)))
    count = row_count(settings, duration)  # equal shares, each without the next row
    return (np.arange(1, count + 1) - 1e-3) * duration / count


def visual_tokens_of(streams: Streams, settings: Settings, signs: bool = False) -> VisualTokens:
    """The streams side by side, at the model's frame times."""
    times = list(row_times(settings, streams.duration))
    return VisualTokens(features.resample(streams.rows, streams.duration, times, signs))


def features_for(
    reads: InputSpec, paths: Iterable[files.PathLike], duration: float | None, settings: Settings
) -> tuple[VisualTokens, float]:
    """One video's features and duration, if they are what a trained model reads."""
    if not reads.features:
        raise AiemError("this model was trained on videos, and cannot read feature files")
    streams = streams_for(reads, paths, duration, settings)
    return visual_tokens_of(streams, settings, signs=not reads.stream_labels), streams.duration


def streams_for(
    reads: InputSpec, paths: Iterable[files.PathLike], duration: float | None, settings: Settings
) -> Streams:
    streams = read_streams([str(path) for path in paths], duration, settings, layouts_of(reads))
    for source, own, rate in zip(streams.sources, streams.rows, reads.stream_rates, strict=False):
        # Rows beyond one a frame were averaged away, so they are not missed.
        usual = min(rate * streams.duration, row_count(settings, streams.duration))
        if len(own) + _LOST_ROWS < LEAST_RATE_LATER * usual:
            raise AiemError(
                f"{source} has too few rows for a video of {streams.duration:g} s: the model was "
                f"trained on {rate:.3g} a second"
            )
    return streams


def layouts_of(reads: InputSpec) -> list[Layout]:
    widths, endings = reads.stream_widths, reads.stream_names
    if reads.stream_labels:
        return list(map(Layout, widths, reads.stream_labels, reads.stream_axes))
    return list(map(Layout, widths, endings if len(endings) == len(widths) else [""] * len(widths)))


def steady_rates(videos: Sequence[Video]) -> list[float]:
    """Each stream's rows a second, if all but a tenth of the videos, or but one, agree. Else 0."""
    seconds, rates = np.array([video.duration for video in videos]), []
    for rows in np.array([video.rows for video in videos]).T:
        rate = float(np.median(rows / seconds))
        odd = (abs(rows - rate * seconds) > _LOST_ROWS + 0.05 * rows).sum()
        steady = odd <= max(len(videos) // 10, len(videos) > 2)
        # So many rows for each video, whatever its length, is no rate.
        fixed = len(set(rows)) == 1 and seconds.max() > 1.1 * seconds.min()
        rates.append(rate if steady and not fixed else 0.0)
    return rates


def cut_short(videos: Mapping[str, Video]) -> dict[str, str]:
    """The videos with far fewer rows than the rate of the others would give them."""
    rates = steady_rates(list(videos.values())) if videos else []
    return {
        name: f"{', '.join(video.files)}: {rows} rows are too few for {video.duration:g} s, at the "
        f"other videos' {rate:.3g} a second. The file is cut off, or the duration is wrong"
        for name, video in videos.items()
        for rows, rate in zip(video.rows, rates, strict=True)
        if rows + _LOST_ROWS < LEAST_RATE_IN_SET * rate * video.duration
    }


def reads_of(
    endings: Sequence[str], layouts: Sequence[Layout], videos: Sequence[Video]
) -> InputSpec:
    """What a model that trains on these videos reads. It is also said in a line for each stream."""
    for index, layout in enumerate(layouts):
        rows = np.array([video.rows[index] for video in videos])
        log.info(
            "Stream %s: %s rows of width %d, which is %s a second%s",
            layout.label or index + 1,
            _range(rows, "d"),
            layout.width,
            _range(rows / [video.duration for video in videos], ".3g"),
            ". Time is its second axis" * layout.axis,
        )
    widths, labels, axes = zip(*layouts, strict=True)
    return InputSpec("", tuple(endings), widths, labels, axes, tuple(steady_rates(videos)))


def _range(values: np.ndarray, format: str) -> str:
    return " to ".join(dict.fromkeys(f"{value:{format}}" for value in (values.min(), values.max())))
