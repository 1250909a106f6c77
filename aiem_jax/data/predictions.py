"""Predictions in the ActivityNet submission layout, or in any annotation format."""

from collections.abc import Mapping

from aiem_jax.annotations import vitt
from aiem_jax.data.annotations import read_contents
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.platform.files import PathLike


def read_predictions(
    path: PathLike, columns: Mapping[str, str] | None = None, videos: PathLike | None = None
) -> dict[str, tuple[Event, ...]]:
    """Each video's events, in file order. Only "results" is needed of the submission's keys."""
    layout, sets = read_contents(path, "val", columns, videos)
    if layout == vitt.LAYOUT:
        raise AiemError(f"{path} holds ViTT annotations, which lack end times, not predictions")
    return {id: video.events for id, video in sets[0].items()}
