"""WebDataset shards as img2dataset writes them: tar files of KEY.jpg and KEY.txt.

Each shard is scanned once, and its samples' offsets are kept in the store. Memory holds one entry a
shard, so it does not grow with the number of samples.
"""

import bisect
import hashlib
import itertools
import json
import logging
import os
import struct
import tarfile
import zlib
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import fsspec
import numpy as np
from etils import epath

from aiem_jax.data.images.image_source import MOST_IMAGE_BYTES, Sample
from aiem_jax.errors import AiemError, some_of
from aiem_jax.media.images import SUFFIXES
from aiem_jax.platform import files, hosts
from aiem_jax.platform.progress import progress
from aiem_jax.text.vocabulary import one_line

FORMAT, VERSION = "shard index", 2
SCANNING = 1  # is part of each index's name, and rises only when stored indices become wrong
OFFSETS = struct.Struct("<4Q")  # of one sample: where its image starts, its size, then its caption
MOST_CAPTION_BYTES = 1 << 16
log = logging.getLogger(__name__)


class Index(NamedTuple):
    key: str  # names its files in the store
    samples: int
    content: str  # a digest of the samples' names, offsets and sizes
    left_out: int  # samples that lack an image or a caption, or are too large
    damage: str  # why the scan ended early, if it did


class Shards:
    def __init__(self, paths: Sequence[str], store: epath.Path, readers: int) -> None:
        """Hosts share the scanning. All of them must call this."""
        self.paths, self.folder = paths, store / "shards"
        hosts.on_first(
            lambda: files.write_manifest(self.folder / "store.json", FORMAT, VERSION, {})
        )
        mine = hosts.share(paths)
        with ThreadPoolExecutor(readers) as pool:
            made = progress(pool.map(self._index, mine), "indexing", "shard", total=len(mine))
            merged = hosts.merge(dict(zip(mine, made, strict=True)))
        self.indices = [Index(*merged[path]) for path in paths]
        self.starts = [0, *itertools.accumulate(index.samples for index in self.indices)]
        self.fingerprint = files.digest([index.content for index in self.indices])
        self.stamp = files.digest([index.key for index in self.indices])
        self._report()

    def __len__(self) -> int:
        return self.starts[-1]

    def read(self, index: int) -> Sample:
        shard = bisect.bisect_right(self.starts, index) - 1
        path, row = self.paths[shard], index - self.starts[shard]
        offsets = os.fspath(self.folder / f"{self.indices[shard].key}.offsets")
        where = OFFSETS.unpack(_read_range(offsets, row * OFFSETS.size, OFFSETS.size))
        caption = one_line(_read_range(path, *where[2:]).decode(errors="replace"))
        usable = [caption] if caption and "\ufffd" not in caption else []
        return Sample(f"{path}, sample {row}", _read_range(path, *where[:2]), usable)

    def _index(self, path: str) -> Index:
        key = files.digest(SCANNING, files.stamp(path))
        note, stored = self.folder / f"{key}.json", self.folder / f"{key}.offsets"
        if index := _sound_index(key, note, stored):
            return index
        offsets, content, left_out, damage = _scan(path)
        with files.whole_file(stored) as file:
            file.write(offsets)
        index = Index(key, len(offsets) // OFFSETS.size, content, left_out, damage)
        files.write_text(note, json.dumps([*index, files.digest(index, zlib.crc32(offsets))]))
        return index

    def _report(self) -> None:
        named = zip(self.paths, self.indices, strict=True)
        damaged = [f"{path} ({index.damage})" for path, index in named if index.damage]
        if not len(self):
            raise AiemError(
                f"no shard can be read: {some_of(damaged, 2)}"
                if len(damaged) == len(self.paths)
                else f"no sample of {some_of(self.paths, 2)} has both an image and a .txt "
                "caption; img2dataset writes captions when it is given --caption_col"
            )
        if damaged:
            log.warning("Read only up to the damage: %s", some_of(damaged))
        if left_out := sum(index.left_out for index in self.indices):
            log.warning("%d samples lack an image or a caption, or are too large", left_out)


def _sound_index(key: str, note: epath.Path, stored: epath.Path) -> Index | None:
    """None if it is absent or damaged."""
    try:
        noted, offsets = json.loads(note.read_bytes()), stored.read_bytes()
        index, checksum = Index(*noted[: len(Index._fields)]), noted[len(Index._fields) :]
        starts = np.frombuffer(offsets, "<u8").reshape(index.samples, 4)[:, ::2]
    except (FileNotFoundError, ValueError, TypeError, KeyError):
        return None
    # Format version 1 has no checksum. A tar file starts with a header, so no member starts at 0.
    matches = checksum in ([], [files.digest(index, zlib.crc32(offsets))])
    return index if matches and index.key == key and starts.all() else None


def _scan(path: str) -> tuple[bytes, str, int, str]:
    """Reads the tar's headers, and nothing else."""
    members: dict[str, dict[str, tuple[int, int]]] = defaultdict(dict)
    length, damage = epath.Path(path).stat().length, ""
    file: Any
    with epath.Path(path).open("rb") as file:
        try:
            with tarfile.open(fileobj=file, mode="r:") as archive:
                for member in archive:
                    folder, _, name = member.name.rpartition("/")
                    key, _, ending = name.partition(".")
                    if key and member.isfile() and member.offset_data + member.size <= length:
                        place = member.offset_data, member.size
                        members[f"{folder}/{key}"][f".{ending.lower()}"] = place
        except tarfile.TarError as error:
            damage = str(error) if members else "it is not an uncompressed tar file"
    rows = []
    for parts in members.values():
        image = next((parts[ending] for ending in parts if ending in SUFFIXES), None)
        text = parts.get(".txt")
        if image and text and image[1] <= MOST_IMAGE_BYTES and text[1] <= MOST_CAPTION_BYTES:
            rows.append(OFFSETS.pack(*image, *text))
    offsets = b"".join(rows)
    content = files.digest(list(members), hashlib.sha256(offsets).hexdigest())
    return offsets, content, len(members) - len(rows), damage


def _read_range(path: str, start: int, size: int) -> bytes:
    if not size:
        return b""
    if files.is_remote(path):  # an opened object would read megabytes ahead for each sample
        data = fsspec.filesystem(path.partition("://")[0]).cat_file(path, start, start + size)
    else:
        with open(path, "rb") as file:
            data = os.pread(file.fileno(), size, start)
    if len(data) != size:
        raise AiemError(f"{path} has been cut short since it was indexed")
    return data
