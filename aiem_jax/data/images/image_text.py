"""The captioned images that `--images` names, numbered from 0 across all of its paths."""

import bisect
import itertools
import os
from collections.abc import Sequence

from etils import epath

from aiem_jax.data.images.image_folder import ImageFolder
from aiem_jax.data.images.image_source import ImageSource, Sample
from aiem_jax.data.images.shards import Shards
from aiem_jax.data.order import Order
from aiem_jax.errors import AiemError, some_of
from aiem_jax.media.library import walk
from aiem_jax.platform import files, hosts
from aiem_jax.settings import Settings

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")


class ImageText:
    def __init__(self, paths: Sequence[str], settings: Settings, store: epath.Path) -> None:
        """All hosts must call this."""
        repeats = settings.data.repeats or [1] * len(paths)
        if len(repeats) != len(paths):
            raise AiemError(f"data.repeats needs a number for each of the {len(paths)} --images")
        self.sources = [_open(files.absolute(path), store, settings.data.readers) for path in paths]
        sizes = [len(source) for source in self.sources]
        self.starts = [0, *itertools.accumulate(sizes)]
        self.order = Order(sizes, repeats, settings.seed)
        self.fingerprint = files.digest([source.fingerprint for source in self.sources])
        self.stamp = hosts.gather(files.digest([source.stamp for source in self.sources]))[0]

    def __len__(self) -> int:
        return self.starts[-1]

    def index_at(self, position: int) -> int:
        source, index = self.order.locate(position)
        return self.starts[source] + index

    def read(self, index: int) -> Sample:
        source = bisect.bisect_right(self.starts, index) - 1
        return self.sources[source].read(index - self.starts[source])


def _open(path: epath.Path, store: epath.Path, readers: int) -> ImageSource:
    if not path.is_dir():
        if not path.exists():
            raise AiemError(f"{path} is missing")
        if path.suffix.lower() == ".tar":
            return Shards([os.fspath(path)], store, readers)
        return ImageFolder(path)
    tables = [
        file
        for file in files.children(path)
        if file.suffix.lower() in TABLE_SUFFIXES and not file.name.startswith(".")
    ]
    named = [file for file in tables if file.stem.lower() in ("captions", "metadata")]
    if not named and (shards := [os.fspath(shard) for shard in walk(path, [".tar"])]):
        return Shards(shards, store, readers)
    if len(tables := named or [file for file in tables if file.suffix.lower() != ".txt"]) > 1:
        names = some_of(file.name for file in tables)
        raise AiemError(f"{path} holds {names}: give --images the one with the captions")
    if not tables:
        raise AiemError(f"{path} holds neither a captions.csv nor .tar shards")
    return ImageFolder(tables[0])
