"""Reads annotations in any known layout. The readers are in `aiem_jax.annotations`."""

import gc
import logging
from collections.abc import Iterable, Mapping

from aiem_jax.annotations.context import Context, Videos
from aiem_jax.annotations.folders import read_path
from aiem_jax.annotations.records import (
    AnnotatedVideo,
    Annotations,
    Contents,
    Split,
    warn_of_near_twins,
)
from aiem_jax.data.video_facts import VideoFolder
from aiem_jax.errors import AiemError
from aiem_jax.platform.files import PathLike, as_path

__all__ = ["AnnotatedVideo", "Annotations", "Split", "read_annotations", "read_contents"]

log = logging.getLogger(__name__)


def read_annotations(
    path: PathLike,
    split: Split,
    columns: Mapping[str, str] | None = None,
    videos: PathLike | None = None,
) -> list[Annotations]:
    """The videos by id, once per set of annotators. Only ViTT and Label Studio have several.

    `path` is a file, or a folder with a file for each video. `split` chooses within files that hold
    several, as YouCook2's does. `columns` is `--columns`, as in `{"sentence": "What happens"}`.
    `videos` is the videos' folder, for layouts that need their frame rates or lengths.
    """
    return read_contents(path, split, columns, videos).sets


def read_contents(
    path: PathLike,
    split: Split,
    columns: Mapping[str, str] | None,
    videos: PathLike | None = None,
    known_ids: Iterable[str] = (),
) -> Contents:
    """`read_annotations`, with the name of the layout. It logs a line on what was read.

    Without `videos`, the `known_ids` of videos tell a column of videos from one of speakers.
    """
    folder = VideoFolder(videos) if videos else Videos(known_ids)
    context = Context(str(path), split=split, chosen=columns or {}, videos=folder)
    collecting = gc.isenabled()
    gc.disable()  # it would go over millions of new events again and again, and free none
    try:
        found = read_path(as_path(path), context)
    except MemoryError:
        raise AiemError(f"{path} does not fit in this machine's memory") from None
    finally:
        if collecting:
            gc.enable()
    if not any(found.sets):
        raise AiemError(f"{path} annotates no videos")
    events = sum(len(video.events) for own in found.sets for video in own.values())
    count = len(found.sets[0])  # a later annotator has only some of the first's
    counts = f"{events:,} event{'s' * (events != 1)} in {count:,} video{'s' * (count != 1)}"
    log.info("Read %s as %s: %s.", path, found.layout, counts)
    warn_of_near_twins(found.sets[0], str(path))
    return found
