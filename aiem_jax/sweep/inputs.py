"""Tells whether the files that a finished run read may have changed since."""

import functools
import os
from collections.abc import Iterator, Mapping, Sequence

from etils import epath

from aiem_jax.data import holding_out, splits
from aiem_jax.data.joined import store_for
from aiem_jax.data.prepare import Dataset, Images, inspect_videos
from aiem_jax.data.store.token_store import Entry
from aiem_jax.data.transcripts import path_of
from aiem_jax.errors import AiemError
from aiem_jax.media import contents
from aiem_jax.platform import files
from aiem_jax.settings import Settings

Stamp = tuple[str, int, float]  # a file's path, size and time of its last change


class InputFiles:
    """Sizes and times are quick to get. Where they differ, the run itself compares the content."""

    def __init__(self, data: Dataset | Images) -> None:
        self.data = data

    @functools.cached_property
    def stamps(self) -> list[Stamp]:
        """None are found where the data is out of reach, as on a machine that only reports."""
        if isinstance(self.data, Images):
            return stamps_below(self.data.paths)
        try:
            annotations = [file for own in self.data.annotations() for file in own]
            found = self.data.inputs.find(list(splits.durations(annotations))).files
        except AiemError:
            return []
        held = {file for video in found.values() for at in video for file in contents.files_of(at)}
        return stamps_below([*sorted(held), *filter(None, [path_of(self.data.inputs.speech)])])


def readable_videos(
    annotations: Sequence[splits.AnnotationFile], inputs: splits.Inputs, settings: Settings
) -> dict[str, Entry]:
    """By id, with their contents' digests. Nothing is encoded. All hosts must call it."""
    tokens = store_for(files.absolute(settings.data.store), settings, inputs)
    return inspect_videos(annotations, inputs, tokens)[0]


def has_fingerprint(dataset: Dataset, settings: Settings, recorded: Mapping[str, str]) -> bool:
    """Whether these are the annotations of the run that `recorded` it."""
    train, validation = dataset.annotations()
    entries = readable_videos([*train, *validation], dataset.inputs, settings)
    sources = [splits.training_items(file, entries) for file in train]
    references = splits.references(validation, {name: e.duration for name, e in entries.items()})
    split = holding_out.separate(sources, references, entries, settings.data.hold_out, {}, recorded)
    return holding_out.split_fingerprint(*split).items() <= recorded.items()


def stamps_below(paths: Sequence[str]) -> list[Stamp]:
    return [_stamp(file) for path in paths for file in files_below(files.absolute(path))]


def files_below(path: epath.Path) -> Iterator[epath.Path]:
    if path.is_dir():
        for child in files.children(path):
            yield from () if child.name.startswith(".") else files_below(child)
    elif path.exists():
        yield path


def _stamp(file: epath.Path) -> Stamp:
    if files.is_remote(file):
        status = file.stat()
        return os.fspath(file), status.length, status.mtime
    return os.fspath(file), os.path.getsize(file), os.path.getmtime(file)


def modified_at(file: epath.Path) -> float:
    return _stamp(file)[2]
