"""Turns a video's feature files into the rows that a model reads."""

from collections.abc import Iterable, Sequence

import numpy as np

from aiem_jax.data.footage import Footage
from aiem_jax.data.reads import Reads
from aiem_jax.errors import AiemError
from aiem_jax.media import features
from aiem_jax.platform import files
from aiem_jax.settings import Settings
from aiem_jax.text.time_tokens import time_format


def feature_duration(
    streams: Sequence[np.ndarray], settings: Settings, given: float | None
) -> float:
    rate = settings.data.features_per_second
    duration = given or (len(streams[0]) / rate if rate else None)
    if not duration or not 0 < duration <= 7 * 24 * 3600:
        raise AiemError(
            "feature files need a duration of up to a week: annotate it, or train with "
            "--config.data.features_per_second"
        )
    return duration


def read_features(
    paths: Sequence[str], duration: float | None, settings: Settings
) -> tuple[Footage, float, list[int]]:
    """The streams side by side, the duration, and each stream's width."""
    streams = [stream for path in paths for stream in features.read_streams(path)]
    duration = feature_duration(streams, settings, duration)
    times = list(time_format(settings.time).frame_times(duration))
    if settings.system == "two_stage":  # equal shares of the whole video, each without the next row
        count = max(1, round(duration / settings.time.frame_seconds))
        times = list((np.arange(1, count + 1) - 1e-3) * duration / count)
    widths = [stream.shape[1] for stream in streams]
    return Footage(features.resample(streams, duration, times)), duration, widths


def features_for(
    reads: Reads, paths: Iterable[files.PathLike], duration: float | None, settings: Settings
) -> tuple[Footage, float]:
    """One video's features and duration, if they are what a trained model reads."""
    if not reads.features:
        raise AiemError("this model was trained on videos, and cannot read feature files")
    names, expected = [str(path) for path in paths], list(reads.stream_widths)
    whole, duration, widths = read_features(names, duration, settings)
    if widths != expected:
        raise AiemError(
            f"{', '.join(names)}: streams of widths {widths}, where the model reads {expected}"
        )
    return whole, duration
