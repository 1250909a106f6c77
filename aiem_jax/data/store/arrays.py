"""The encode-once store: the frozen ViT's output, shared by steps, runs and sweeps.

A folder is named by every setting that changes its arrays, apart from `compute.dtype`. An array is
named by the content that it was made from. So nothing stale is ever found, and a video that only
moved is not encoded again.

Tokens are not stored in 8 bits. int8 changes SigLIP's tokens by 2.0% on average, where bfloat16
changes them by 0.2% (`benchmarks/eight_bits.py`). The effect on scores has not been measured.
"""

import logging
import math
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import IO, Any

import numpy as np
from etils import epath
from tqdm import tqdm

from aiem_jax.data.store import checksums
from aiem_jax.data.visual_tokens import VisualTokens
from aiem_jax.errors import AiemError
from aiem_jax.platform import files, hosts
from aiem_jax.platform.progress import progress

FORMAT, VERSION = "token store", 2
ENCODING = 1  # is part of each folder's name, and rises only when stored arrays become wrong
CHECKING_THREADS = 8
ABSENT, DAMAGED, SOUND, UNCHANGED = "absent", "damaged", "sound", "unchanged"
LARGE_READ = 1 << 20  # bytes, from which reading a file beats faulting in its mapped pages
SPARE_DISK_BYTES = 10 << 30  # that copies of a bucket's arrays leave free
log = logging.getLogger(__name__)

# Of one video's float16 arrays, by the field of `VisualTokens`.
Shapes = Mapping[str, tuple[int, ...]]
Made = Generator[tuple[str, VisualTokens | AiemError], None, None]


class Store:
    def __init__(self, parent: epath.Path, key: Mapping[str, Any]) -> None:
        self.key, self.folder = key, parent / files.digest(ENCODING, key)
        self._downloads = Downloads() if files.is_remote(parent) else None
        # A start reads only the arrays that are newer than the time that the last one noted.
        self._last_check = parent / "seen" / f"{self.folder.name}.checked"
        self._unread: set[epath.Path] = set()  # the others, which are checked at their first use

    def path(self, name: str, part: str) -> epath.Path:
        return self.folder / f"{name}.{part}.npy"

    def array(self, name: str, part: str) -> np.ndarray:
        """Mapped, so only the rows that are used are read."""
        path = self.path(name, part)
        raw = self._downloads.get(path) if self._downloads else checksums.read_bytes(path)
        if raw is not None and path in self._unread and not checksums.is_sound(raw):
            raw = None
        if raw is None or (array := checksums.as_array(raw)) is None:
            self._last_check.unlink(missing_ok=True)  # so that the next start reads every array
            raise checksums.damaged(path)
        self._unread.discard(path)
        return array

    def read(self, name: str, part: str, rows: np.ndarray, into: np.ndarray) -> None:
        array = self.array(name, part)
        if self._downloads or into.nbytes < LARGE_READ or (np.diff(rows) != 1).any():
            np.take(array, rows, 0, into, "clip")  # "raise" would copy twice
        else:
            checksums.read_rows(self.path(name, part), int(rows[0]), into)

    def fill(
        self,
        wanted: Mapping[str, Shapes],
        make: Callable[[Sequence[str]], Made],
        unit: str,
        before: Callable[[], None] | None = None,
    ) -> dict[str, str]:
        """Stores what is absent or damaged, and says why the rest could not be made.

        Hosts share the work, and all of them must call this. If any has work, all call `before`.
        """
        mine, checked_at = hosts.share(sorted(wanted)), hosts.from_first(self._checked_at)
        pool = ThreadPoolExecutor(CHECKING_THREADS)
        try:
            checks = pool.map(lambda name: self._state(name, wanted[name], checked_at), mine)
            found = progress(checks, "checking the store", unit, total=len(mine))
            states = hosts.merge(dict(zip(mine, found, strict=True)))
        finally:
            pool.shutdown(cancel_futures=True)
        unchanged = [name for name in states if states[name] == UNCHANGED]
        self._unread |= {self.path(name, part) for name in unchanged for part in wanted[name]}
        missing = [name for name in states if states[name] in (ABSENT, DAMAGED)]
        problems = {}
        if missing:
            if before:
                before()
            if damaged := list(states.values()).count(DAMAGED):
                log.warning(
                    "The stored tokens of %d %ss are damaged, and are made again", damaged, unit
                )
            problems = self._store({name: wanted[name] for name in missing}, make, unit)
        if len(unchanged) < len(states):
            hosts.on_first(self._note_check)
        return problems

    def _store(
        self, wanted: Mapping[str, Shapes], make: Callable[[Sequence[str]], Made], unit: str
    ) -> dict[str, str]:
        count, todo = len(wanted), hosts.share(sorted(wanted))
        size = sum(2 * math.prod(shape) for own in wanted.values() for shape in own.values())
        log.info("Storing tokens of %d %ss: %s in %s", count, unit, _size(size), self.folder)
        hosts.on_first(lambda: self._begin(size))  # a bucket takes one write a second to a name
        if not files.is_remote(self.folder):
            files.make_folder(self.folder)  # NFS may remember that it was absent
        problems = {}
        with closing(make(todo)) as results:
            for name, made in progress(results, "encoding", unit, total=len(todo)):
                if isinstance(made, AiemError):
                    problems[name] = str(made)
                    continue
                for part in wanted[name]:
                    checksums.save_array(self.path(name, part), getattr(made, part))
        return hosts.merge(problems)

    def _state(self, name: str, shapes: Shapes, checked_at: float) -> str:
        paths = {self.path(name, part): shape for part, shape in shapes.items()}
        if not all(path.exists() for path in paths):
            return ABSENT
        if all(_changed_at(path) < checked_at for path in paths):
            return UNCHANGED
        for path, shape in paths.items():
            if self._downloads:
                raw = self._downloads.get(path)
                array = None if raw is None else checksums.as_array(raw)
            else:
                array = checksums.load_array(path)
            if array is None or (array.shape, array.dtype) != (shape, np.float16):
                if self._downloads:
                    self._downloads.forget(path)
                return DAMAGED
        return SOUND

    def _checked_at(self) -> float:
        return checksums.read_note(self._last_check) or 0

    def _note_check(self) -> None:
        with suppress(AiemError, OSError):  # a store that others filled may be read-only
            checksums.write_note(self._last_check, time.time())

    def _begin(self, size: int) -> None:
        """`size` is that of all hosts' shares, since they write to the same disk."""
        files.write_manifest(self.folder / "store.json", FORMAT, VERSION, self.key)
        if not files.is_remote(self.folder) and size > (free := _free(self.folder)):
            raise AiemError(
                f"{self.folder} has {_size(free)} free and needs {_size(size)}: choose another "
                "--config.data.store, or set --config.data.store_tokens=false"
            )


def stored_arrays(
    parts: Sequence[Sequence[epath.Path]], make: Callable[[int], Sequence[np.ndarray]]
) -> list[list[np.ndarray]]:
    """The arrays of each part. `make(number)` gives those of one that is absent or damaged.

    Hosts share the parts, and all of them must call this.
    """

    def fill() -> None:
        for number in hosts.share(range(len(parts))):
            if any(checksums.load_array(path) is None for path in parts[number]):
                for path, array in zip(parts[number], make(number), strict=True):
                    checksums.save_array(path, array)

    hosts.on_each(fill)
    return [list(map(files.load_array, paths)) for paths in parts]


class Downloads:
    """A bucket's files, each downloaded and checked once, for as long as the local disk has room.

    They are kept in one file without a name, so even a killed run leaves nothing behind.
    """

    def __init__(self) -> None:
        self._folder = files.cache_folder()
        self._folder.mkdir(parents=True, exist_ok=True)
        self._file: IO[bytes] = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        self._places: dict[epath.Path, tuple[int, int]] = {}  # offset and size
        self._writing, self._full = threading.Lock(), False

    def get(self, path: epath.Path) -> np.ndarray | None:
        """uint8 [size], or None if it is damaged."""
        if place := self._places.get(path):
            with self._writing:  # mapping moves the file's position
                return np.asarray(np.memmap(self._file, mode="r", offset=place[0], shape=place[1]))
        if not checksums.is_sound(raw := checksums.read_bytes(path)):
            return None
        with self._writing:
            if _free(self._folder) > len(raw) + SPARE_DISK_BYTES:
                end = self._file.seek(0, os.SEEK_END)
                start = self._file.seek(end + -end % np.lib.format.ARRAY_ALIGN)
                self._file.write(raw.data)
                self._file.flush()
                self._places[path] = start, len(raw)
            elif not self._full:
                self._full = True
                log.warning(
                    "%s has no room for more of the bucket's tokens, so the rest is downloaded at "
                    "each use. XDG_CACHE_HOME chooses another disk",
                    self._folder,
                )
        return raw

    def forget(self, path: epath.Path) -> None:
        self._places.pop(path, None)


def _changed_at(path: epath.Path) -> float:
    """At the latest. A bucket rounds times down to the second."""
    return path.stat().mtime + 1 if files.is_remote(path) else os.stat(path).st_ctime


def _free(folder: epath.Path) -> int:
    return shutil.disk_usage(folder).free


def _size(count: int) -> str:
    return tqdm.format_sizeof(count, "B")
