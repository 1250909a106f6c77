"""Which videos a sweep's run trains on, and which it is scored on. No video is in both."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from aiem_jax.annotations.ids import bare_id, match_ids
from aiem_jax.data.annotations import AnnotatedVideo
from aiem_jax.data.holding_out import Groups, groups_of
from aiem_jax.data.prepare import Dataset
from aiem_jax.data.splits import AnnotationFile
from aiem_jax.errors import AiemError, some_of
from aiem_jax.platform import files

BY_GROUP = "group"
MOST_FOLDS = 100  # folds of a sweep
Files = list[AnnotationFile]


@dataclass(frozen=True)
class Subset(Dataset):
    """Some of a data set's videos, whose annotations have already been read."""

    read: tuple[Files, Files] = ([], [])

    def annotations(self) -> tuple[Files, Files]:
        return self.read


class Folds:
    """The videos that a sweep scores. They are the same for every row and seed.

    `kind` is a number of folds or "group", which divide all of --train and --val. With None there
    is one fold, whose name is "", and it is --val.
    """

    def __init__(self, dataset: Dataset, kind: int | str | None = None) -> None:
        if kind not in (None, BY_GROUP, *range(2, MOST_FOLDS + 1)):
            raise AiemError(f"--folds must be {BY_GROUP}, or a number from 2 to {MOST_FOLDS}")
        if not (kind or dataset.validation):
            raise AiemError("a sweep needs videos to score: give --val or --folds")
        self.dataset, self.kind = dataset, kind

    @property
    def names(self) -> list[str]:
        return list(self._members) if self.kind else [""]

    @functools.cached_property
    def annotations(self) -> tuple[Files, Files]:
        """All that may be trained on, and all that is scored."""
        train, validation = self.dataset.annotations()
        if not self.kind:
            return train, validation
        pooled = [_pooled([*train, *validation])]
        return pooled, pooled

    @functools.cached_property
    def groups(self) -> Groups:
        return _groups(file for side in self.annotations for file in side)

    def scored(self, fold: str) -> Files:
        scored = self.annotations[1]
        return _only(scored, set(self._members[fold]).__contains__) if self.kind else scored

    @functools.cached_property
    def _members(self) -> dict[str, list[str]]:
        """The videos of each fold. A group is never divided."""
        [file], groups = self.annotations[1], self.groups
        units: dict[tuple[bool, str], list[str]] = defaultdict(list)
        for name in file.ids:
            units[name in groups, groups.get(name) or bare_id(name)].append(name)
        eventful = {name for videos in file.sets for name in videos if videos[name].events}
        scorable = {unit: names for unit, names in units.items() if not eventful.isdisjoint(names)}
        if self.kind == BY_GROUP:
            if lacking := [name for name in file.ids if name not in groups]:
                raise AiemError(
                    f"--folds group needs a group for each video, and {file.path} gives none for "
                    f"{some_of(lacking)}: add a column or key called group, or give --folds K"
                )
            if not 2 <= len(scorable) <= MOST_FOLDS:
                raise AiemError(
                    f"--folds group needs 2 to {MOST_FOLDS} groups with events, and {file.path} "
                    f"has {len(scorable):,}. --folds K also keeps each group together"
                )
            return {group: names for (_, group), names in sorted(scorable.items())}
        if len(scorable) < (count := int(self.kind or 0)):
            what = "groups and ungrouped videos" if groups else "videos"
            raise AiemError(
                f"--folds {count} needs as many {what} with events, and {file.path} has "
                f"{len(scorable)}"
            )
        # The largest go first, each to the smallest fold. Hashes make the files' order irrelevant.
        folds: list[list[str]] = [[] for _ in range(count)]
        for unit in sorted(
            units, key=lambda u: (u not in scorable, -len(units[u]), files.digest(u))
        ):
            min(folds, key=len).extend(units[unit])
        return {str(number): names for number, names in enumerate(folds, 1)}


@dataclass(frozen=True)
class Split:
    """The videos of one run. Training holds its own validation videos out of those that it gets."""

    folds: Folds
    fold: str
    dataset: Dataset  # the command's, with the row's inputs and training files
    share: float = 1.0  # of the training videos
    seed: int = 0  # which draws that share

    @property
    def scored(self) -> Files:
        return self.folds.scored(self.fold)

    @functools.cached_property
    def candidates(self) -> Files:
        """The training files, with any scored videos still in them."""
        if self.dataset.train == self.folds.dataset.train:
            return self.folds.annotations[0]
        return replace(self.dataset, validation=()).annotations()[0]

    def training(self, copies: Collection[str] = ()) -> Files:
        """Without the scored videos, their groups and their `copies` under other names."""
        scored = [name for file in self.scored for name in file.ids]
        groups = {**_groups(self.candidates), **self.folds.groups}
        ids, taken = set(map(bare_id, scored)), {groups[name] for name in scored if name in groups}

        def is_apart(name: str) -> bool:
            return not (bare_id(name) in ids or groups.get(name) in taken or name in copies)

        kept: set[str] = set()
        for file in self.candidates:
            # With one seed, a larger share holds every smaller one.
            names = sorted(filter(is_apart, file.ids), key=lambda n: files.digest(self.seed, n))
            if not names:
                raise AiemError(
                    f"every video of {file.path} is scored, or shares a group with one that is: "
                    "give --val other videos, or cross-validate with --folds"
                )
            kept.update(names[: math.ceil(round(self.share * len(names), 6))])
        return _only(self.candidates, kept.__contains__)

    def subset(self, training: Files, validation: Files) -> Subset:
        dataset = self.dataset
        named = dataset.validation if validation else ()
        return Subset(dataset.inputs, dataset.train, named, dataset.columns, (training, validation))


def _groups(annotations: Iterable[AnnotationFile]) -> Groups:
    return groups_of(videos for file in annotations for videos in file.sets)


def _only(annotations: Files, wanted: Callable[[str], bool]) -> Files:
    return [
        replace(file, sets=[{n: own[n] for n in own if wanted(n)} for own in file.sets])
        for file in annotations
    ]


def _pooled(annotations: Sequence[AnnotationFile]) -> AnnotationFile:
    """All files as one. A video that two of them annotate differently has two annotators."""
    found: dict[str, list[AnnotatedVideo]] = defaultdict(list)
    for videos in (videos for file in annotations for videos in file.sets):
        spelt = match_ids(videos, found)
        for name, video in videos.items():
            own = found[spelt.get(name, name)]
            if all(video.events != other.events for other in own):
                own.append(video)
    sets = [
        {name: own[number] for name, own in found.items() if number < len(own)}
        for number in range(max(map(len, found.values())))
    ]
    return AnnotationFile(" with ".join(dict.fromkeys(file.path for file in annotations)), sets)
