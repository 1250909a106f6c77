"""Frozen tokens, stored once for each video and shared by steps, runs and sweeps.

A folder is named by every setting that changes its tokens, and a video's arrays by the content of
its files. So nothing stale is ever found, and a video that only moved is not encoded again.
"""

import dataclasses
import functools
import json
import logging
import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from etils import epath
from tqdm import tqdm

from aiem_jax.backbones import pretrained
from aiem_jax.backbones.towers import VisionEncoder
from aiem_jax.backbones.weight_import import load_vit
from aiem_jax.data import feature_rows, footage
from aiem_jax.data.footage import Footage
from aiem_jax.errors import AiemError
from aiem_jax.media import video
from aiem_jax.platform import files, hosts
from aiem_jax.platform.progress import progress
from aiem_jax.settings import Settings
from aiem_jax.text.time_tokens import time_format

FORMAT, VERSION = "token store", 1
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Entry:
    """One readable video."""

    files: tuple[str, ...]
    content: str  # a digest of its files
    duration: float
    widths: tuple[int, ...] = ()  # of its feature streams


def bytes_per_image(settings: Settings, patches: bool) -> int:
    spec = pretrained.vit_spec(settings.vision.name, settings.image_size)
    return 2 * (spec.pooled_width + patches * spec.patches * spec.stack.width)


class TokenStore:
    def __init__(self, root: epath.Path, settings: Settings, from_features: bool) -> None:
        self.settings, self.from_features = settings, from_features
        stores = settings.data.store_tokens or from_features
        self.has_patches = stores and settings.vision.tokens == "patches"
        # Without stored tokens, embeddings are still stored if a retrieval map is fitted on them.
        self.has_pooled = stores or settings.fits_retrieval_map(from_features)
        time = settings.time
        spacing = {"frames": time.segments * time.frames_per_segment}
        key: dict[str, Any] = {
            "patches": self.has_patches,
            **(spacing if time.format == "video" else {"step": time.frame_seconds}),
        }
        if from_features and settings.system == "two_stage":
            key["rows"] = "equal shares"
        if not from_features:
            vision = settings.vision
            pixels = pretrained.read_json(vision.name, "preprocessor_config.json")
            key |= {"vit": pretrained.identity(vision.name), "grid": vision.grid}
            key |= {
                "size": vision.frame_size,
                "pixels": [pixels["image_mean"], pixels["image_std"]],
            }
        self.key = key
        self.folder = root / "tokens" / files.digest(VERSION, key)

    @functools.cached_property
    def encoder(self) -> VisionEncoder:
        settings = self.settings
        return VisionEncoder(*load_vit(settings.vision.name, settings.image_size), settings.compute)

    def path(self, entry: Entry, part: str) -> epath.Path:
        return self.folder / f"{entry.content}.{part}.npy"

    def array(self, entry: Entry, part: str) -> np.ndarray:
        return files.load_array(self.path(entry, part))

    def footage(self, entry: Entry) -> Footage:
        """From the store if it is there, else from the video."""
        patches = self.settings.vision.tokens == "patches"
        if self.has_pooled and patches == self.has_patches:
            return Footage(
                self.array(entry, "pooled"), self.array(entry, "tokens") if patches else None
            )
        return footage.read_video(
            entry.files[0], entry.duration, self.settings, self.encoder, patches
        )

    def pixels(self, entry: Entry, images: np.ndarray) -> np.ndarray:
        """uint8 [images, H, W, 3], for a run that does not store tokens."""
        settings, tiles = self.settings, self.settings.vision.grid**2
        every_time = list(time_format(settings.time).frame_times(entry.duration))
        times = [
            time for image in images for time in every_time[image * tiles : (image + 1) * tiles]
        ]
        with video.Video(entry.files[0]) as source:
            return np.stack(list(footage.images_of(source, settings, times)))

    def inspect(
        self, found: Mapping[str, tuple[str, ...]], durations: Mapping[str, float | None]
    ) -> tuple[dict[str, Entry], dict[str, str]]:
        """The readable videos, and what is wrong with the others. Hosts share the work."""
        entries, problems = {}, {}
        for name in progress(hosts.share(sorted(found)), "checking", "video"):
            try:
                entries[name] = dataclasses.asdict(self._inspect(found[name], durations[name]))
            except AiemError as error:
                problems[name] = str(error)
        return {
            name: Entry(tuple(e["files"]), e["content"], e["duration"], tuple(e["widths"]))
            for name, e in hosts.merge(entries).items()
        }, hosts.merge(problems)

    def _inspect(self, paths: tuple[str, ...], annotated: float | None) -> Entry:
        # Reading every file at every start would be slow, so the result is noted by its stamp.
        timing = [annotated, self.settings.data.features_per_second] if self.from_features else []
        note = (
            self.folder.parent / "seen" / f"{files.digest([stamp(p) for p in paths], timing)}.json"
        )
        if note.exists():
            content, duration, widths = json.loads(note.read_bytes())
            return Entry(paths, content, duration, tuple(widths))
        if self.from_features:
            _, duration, widths = feature_rows.read_features(paths, annotated, self.settings)
        else:
            duration, widths = video.duration(paths[0]), []
        content = files.digest([files.file_digest(path) for path in paths], duration)
        files.write_text(note, json.dumps([content, duration, widths]))
        return Entry(paths, content, duration, tuple(widths))

    def fill(self, entries: Mapping[str, Entry]) -> dict[str, str]:
        """Stores what is not there yet, and says which videos turned out to be unreadable."""
        if not self.has_pooled:
            return {}
        parts = ["tokens", "pooled"] if self.has_patches else ["pooled"]
        todo = [
            name
            for name in hosts.share(sorted(entries))
            if not all(self.path(entries[name], part).exists() for part in parts)
        ]
        if any(hosts.gather(bool(todo))):  # a bucket takes one write a second to the same name
            hosts.on_first(
                lambda: files.write_manifest(self.folder / "store.json", FORMAT, VERSION, self.key)
            )
        if todo:
            self._check_space([entries[name] for name in todo])
        problems = {}
        for name in progress(todo, "encoding", "video"):
            try:
                made = self._make(entries[name])
            except AiemError as error:
                problems[name] = str(error)
                continue
            for part in parts:
                files.save_array(self.path(entries[name], part), getattr(made, part))
        return hosts.merge(problems)

    def _make(self, entry: Entry) -> Footage:
        if self.from_features:
            return feature_rows.read_features(entry.files, entry.duration, self.settings)[0]
        return footage.read_video(
            entry.files[0], entry.duration, self.settings, self.encoder, self.has_patches
        )

    def _check_space(self, entries: Sequence[Entry]) -> None:
        images = sum(footage.image_count(self.settings, entry.duration) for entry in entries)
        if self.from_features:
            size = images * 2 * sum(entries[0].widths)
        else:
            size = images * bytes_per_image(self.settings, self.has_patches)
            _ = self.encoder  # a bad model must stop the run, and not count against each video
        log.info("Storing tokens of %d videos: %s in %s", len(entries), _size(size), self.folder)
        if not files.is_remote(self.folder) and size > (
            free := shutil.disk_usage(self.folder).free
        ):
            raise AiemError(
                f"{self.folder} has {_size(free)} free and needs {_size(size)}: choose another "
                "--config.data.store, or set --config.data.store_tokens=false"
            )


def _size(count: int) -> str:
    return tqdm.format_sizeof(count, "B")


def stamp(path: str) -> list[Any]:
    try:
        if files.is_remote(path):
            remote = epath.Path(path).stat()
            return [path, remote.length, remote.mtime]
        local = os.stat(path)
        return [path, local.st_size, local.st_mtime_ns, local.st_ctime_ns]
    except OSError as error:
        raise AiemError(f"{path}: {error.strerror}") from None
