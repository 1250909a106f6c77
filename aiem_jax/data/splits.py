"""Joins annotations with the videos that are really there, and says which are left out."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from aiem_jax.annotations import times
from aiem_jax.data.annotations import AnnotatedVideo, Split, read_annotations
from aiem_jax.data.store.token_store import Entry
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.media import feature_library, library
from aiem_jax.media.video import duration as video_duration
from aiem_jax.platform import files
from aiem_jax.text.targets import usable

NAMED_IN_LOG = 20
_VIDEOS_TRIED = 15
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Inputs:
    """Where the pictures are: a folder of videos, or folders of feature files."""

    videos: str | None = None
    features: Sequence[str] = ()  # each may also be one file of many videos
    fps: float | None = None  # of folders of frames, and of raw streams

    def find(self, ids: Sequence[str]) -> library.Found:
        if self.videos is not None:
            return library.find_videos(self.videos, ids, self.fps)
        return feature_library.find_features(self.features, ids)

    def __str__(self) -> str:
        return self.videos or ", ".join(self.features)


@dataclass(frozen=True)
class Item:
    """A readable video with one annotator's events."""

    id: str
    entry: Entry
    events: tuple[Event, ...]

    @property
    def annotation_digest(self) -> str:
        events = [(event.start, event.end, event.sentence) for event in self.events]
        return files.digest(self.id, self.entry.duration, events)


@dataclass(frozen=True)
class AnnotationFile:
    path: str
    sets: list[dict[str, AnnotatedVideo]]  # one for each annotator

    @classmethod
    def read(
        cls,
        path: str,
        split: Split,
        columns: Mapping[str, str] | None = None,
        videos: str | None = None,
    ) -> "AnnotationFile":
        return cls(path, read_annotations(path, split, columns, videos))

    def timed(self, known: Mapping[str, float]) -> list[times.Timed]:
        """Each annotator's events of the videos whose duration is `known`."""
        return [
            (name, videos[name].events, known[name])
            for videos in self.sets
            for name in sorted(videos.keys() & known.keys())
        ]

    @property
    def ids(self) -> list[str]:
        return sorted({name for videos in self.sets for name in videos})


def durations(annotations: Sequence[AnnotationFile]) -> dict[str, float | None]:
    """Every video's id, with its annotated duration where a file gives one."""
    found: dict[str, float | None] = {}
    for videos in (videos for file in annotations for videos in file.sets):
        for name, video in videos.items():
            found[name] = found.get(name) or video.duration
    return dict(sorted(found.items()))


def training_items(file: AnnotationFile, entries: Mapping[str, Entry]) -> list[Item]:
    """The file's readable videos, with their events cut to them."""
    timed = file.timed({name: entry.duration for name, entry in entries.items()})
    times.check_times(file.path, timed, for_training=True)
    return [Item(name, entries[name], tuple(usable(own, end))) for name, own, end in timed]


def require_seconds(annotations: Sequence[AnnotationFile], videos: library.Found) -> None:
    """Tries a few videos of each file, so that a wrong unit is found before hours of work."""
    for file in annotations:
        names, known = [name for name in file.ids if name in videos.files], {}
        for name in names[:: len(names) // _VIDEOS_TRIED + 1]:
            with suppress(AiemError):  # it is reported when its turn comes
                known[name] = video_duration(videos.files[name][0])
        times.require_seconds(file.path, file.timed(known))


def references(
    annotations: Sequence[AnnotationFile], known: Mapping[str, float]
) -> list[dict[str, Sequence[Event]]]:
    """The reference sets of the videos whose duration is `known`."""
    for file in annotations:
        times.check_times(file.path, file.timed(known), for_training=False)
    sets = [
        {name: video.events_within(known[name]) for name, video in videos.items() if name in known}
        for file in annotations
        for videos in file.sets
    ]
    return [dict(videos) for videos in sets if videos]


def require_most(
    annotations: Sequence[AnnotationFile], problems: Mapping[str, str], inputs: Inputs
) -> None:
    """Part of every data set is gone from the web. If most of one is, the path is wrong."""
    for file in annotations:
        lost = [name for name in file.ids if name in problems]
        if 2 * len(lost) > len(file.ids):
            faults = [name for name in lost if not problems[name].startswith(library.NO_FILE)]
            absent = 2 * len(faults) < len(lost)
            example = lost[0] if absent else faults[0]
            raise AiemError(
                f"{len(lost):,} of the {len(file.ids):,} videos of {file.path} are missing or "
                f"unreadable{f', so {inputs} is probably the wrong path' * absent}. For example "
                f"{example}: {problems[example]}"
            )


def report_left_out(problems: Mapping[str, str], total: int) -> None:
    if problems:
        lines = [f"  {name}: {cause}" for name, cause in sorted(problems.items())]
        more = [f"  and {len(lines) - NAMED_IN_LOG:,} more"] if len(lines) > NAMED_IN_LOG else []
        heading = f"{len(lines):,} of {total:,} videos are missing or unreadable, and are left out:"
        log.warning("\n".join([heading, *lines[:NAMED_IN_LOG], *more]))
