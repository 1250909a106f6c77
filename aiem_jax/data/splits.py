"""Joins annotations with the videos that are really there, and says which are left out."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from aiem_jax.annotations import times
from aiem_jax.data import transcripts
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
    """Where the videos are, as pictures, as feature files, as speech, or as any mix of them."""

    videos: str | None = None
    features: Sequence[str] = ()  # each may also be one file of many videos
    fps: float | None = None  # of folders of frames, and of raw streams
    speech: str | None = None  # a folder or a file of transcripts, "whisper" or "whisper:NAME"

    def __post_init__(self) -> None:
        if transcripts.is_whisper(self.speech) and self.videos is None:
            raise AiemError("--speech whisper transcribes the videos' sound, so it needs --videos")

    @property
    def has_speech(self) -> bool:
        return self.speech not in (None, transcripts.NONE)

    @property
    def is_joined(self) -> bool:
        """Whether there is speech, or there are feature files beside pictures."""
        return self.has_speech or (self.videos is not None and bool(self.features))

    @property
    def paths(self) -> list[str]:
        return [*filter(None, [self.videos, *self.features, transcripts.path_of(self.speech)])]

    def find(self, ids: Sequence[str]) -> library.Found:
        """Each one's video, and then its feature files. No video needs a transcript."""
        parts = [] if self.videos is None else [library.find_videos(self.videos, ids, self.fps)]
        parts += [feature_library.find_features(self.features, ids)] if self.features else []
        problems = {name: cause for part in parts[::-1] for name, cause in part.problems.items()}
        found = (name for name in ids if name not in problems)
        paths = {name: tuple(at for part in parts for at in part.files[name]) for name in found}
        return library.Found(paths, problems, parts[-1].streams if parts else ())

    def read_transcripts(self, ids: Sequence[str]) -> dict[str, transcripts.Transcript]:
        """Those that are in files."""
        path = transcripts.path_of(self.speech)
        return transcripts.read_some(path, ids, self.videos) if path else {}

    def __str__(self) -> str:
        return ", ".join(self.paths)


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
