"""Answers annotation readers' questions about the user's videos. Most readers ask none."""

import functools
import os
from collections import defaultdict
from contextlib import closing

from aiem_jax.annotations.context import VideoFacts, Videos
from aiem_jax.annotations.ids import bare_id, download_id, find_matches
from aiem_jax.errors import AiemError
from aiem_jax.platform.files import PathLike, absolute


class VideoFolder(Videos):
    def __init__(self, folder: PathLike) -> None:
        self._root = absolute(folder)
        self._facts: dict[str, VideoFacts | None] = {}

    @functools.cached_property
    def _by_name(self) -> dict[str, list[str]]:
        """Paths below the folder, by each name that an id could end in."""
        from aiem_jax.media.library import videos_below  # slow to import

        paths = defaultdict(list)
        for file in videos_below(self._root) if self._root.is_dir() else ():
            for name in {bare_id(file.name), download_id(file.name)}:
                paths[name].append(os.fspath(file.relative_to(self._root)))
        return paths

    def _path(self, id: str) -> str | None:
        paths = self._by_name.get(bare_id(id).rpartition("/")[2], [])
        found = find_matches([id], paths, self._root.name).found
        return os.fspath(self._root / found[id]) if found else None

    def has(self, id: str) -> bool:
        return self._path(id) is not None

    def facts(self, id: str) -> VideoFacts | None:
        if id not in self._facts:
            self._facts[id] = _probe(path) if (path := self._path(id)) else None
        return self._facts[id]


def _probe(path: str) -> VideoFacts | None:
    from aiem_jax.media.sources import Opener, main_stream
    from aiem_jax.media.video import duration

    try:
        with closing(Opener(path, timeout=30)) as opener:
            container = opener.open()
            rate = main_stream(container, path).average_rate
            tags = [container.metadata, *(stream.metadata for stream in container.streams)]
            timecode = next(filter(None, (own.get("timecode") for own in tags)), None)
        return VideoFacts(duration(path), float(rate) if rate else None, timecode)
    except AiemError:  # whoever needs its pictures reports that
        return None
