"""Each video's tokens, or its feature rows, in the store."""

import dataclasses
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from etils import epath
from tqdm import tqdm

from aiem_jax.backbones import pretrained
from aiem_jax.data import feature_rows, visual_tokens
from aiem_jax.data.input_spec import InputSpec
from aiem_jax.data.store import checksums
from aiem_jax.data.store.arrays import Made, Shapes, Store
from aiem_jax.data.store.device_tokens import DeviceTable
from aiem_jax.data.store.encoding import Encoding
from aiem_jax.data.streams import StreamReader
from aiem_jax.data.visual_tokens import VisualTokens
from aiem_jax.errors import AiemError
from aiem_jax.media import contents, video
from aiem_jax.media.features import Layout
from aiem_jax.platform import files, hosts
from aiem_jax.platform.progress import progress
from aiem_jax.settings import Settings, from_dict
from aiem_jax.speech.stream import SpeechStream
from aiem_jax.speech.words import NO_WORDS, Words
from aiem_jax.text.time_tokens import time_format

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Entry:
    """One readable video."""

    files: tuple[str, ...]
    content: str  # a digest of its files
    duration: float
    widths: tuple[int, ...] = ()  # of its feature streams
    rows: tuple[int, ...] = ()  # of each stream, over the whole duration

    @property
    def main_content(self) -> str:
        """Without what is joined to it, so that it tells a video that has two names."""
        return self.content.partition("+")[0]


def bytes_per_image(settings: Settings, patches: bool) -> int:
    return 2 * sum(map(math.prod, Encoding(settings, patches).shapes().values()))


class TokenStore:
    speech: SpeechStream | None = None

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
        if from_features and settings.rows_are_shares:
            key["rows"] = "equal shares"
        self.encoding = Encoding(settings, self.has_patches)
        if not from_features:
            key |= self.encoding.key
            key |= {"grid": settings.vision.grid, "size": settings.vision.frame_size}
        self.store = Store(root / "tokens", key)
        self.layouts: list[Layout] = []  # of the feature streams, as `inspect` finds them

    def array(self, entry: Entry, part: str) -> np.ndarray:
        """float16 "pooled" [images, E] or "tokens" [images, patches, D], mapped from the disk."""
        return self.store.array(entry.content, part)

    def read(self, entry: Entry, part: str, images: np.ndarray, into: np.ndarray) -> None:
        """Copies some images' "pooled" or "tokens" into an array, or decodes their "pixels"."""
        if part == "pixels":
            into[...] = self.pixels(entry, images)
        else:
            self.store.read(entry.content, part, images, into)

    def words(self, entry: Entry) -> Words:
        """Those that are spoken in it, if they are read."""
        return NO_WORDS

    def reads(self, endings: Sequence[str], entries: Sequence[Entry]) -> InputSpec:
        """What a model takes in, if it trains on these. `endings` are the feature files'."""
        if self.from_features:
            return feature_rows.reads_of(endings, self.layouts, entries)
        return InputSpec(pretrained.identity(self.settings.vision.name))

    def fingerprint(self, entries: Sequence[Entry]) -> dict[str, str]:
        """By the argument that gave them."""
        digest = files.digest([entry.content for entry in entries])
        return {"--features" if self.from_features else "--videos": digest}

    def on_devices(self, entries: Sequence[Entry], spare_bytes: int) -> dict[str, DeviceTable]:
        # A table for each part of these videos, or none if they are to be read on the host.
        choice = self.settings.data.on_devices
        if choice == "never" or not (self.from_features or self.settings.data.store_tokens):
            return {}
        images = {entry.content: self.images(entry) for entry in entries}
        tables = {
            part: DeviceTable(self.store, part, images, shape[1:])
            for part, shape in self.shapes(entries[0]).items()
        }
        size = sum(table.bytes_a_device(jax.device_count()) for table in tables.values())
        if choice == "auto" and size > spare_bytes:
            return {}
        log.info("Keeping the tokens on the devices: %s on each", tqdm.format_sizeof(size, "B"))
        return tables

    def visual_tokens(self, entry: Entry) -> VisualTokens:
        """From the store if it is there, else from the video."""
        patches = self.settings.vision.tokens == "patches"
        if self.has_pooled and patches == self.has_patches:
            return VisualTokens(
                self.array(entry, "pooled"), self.array(entry, "tokens") if patches else None
            )
        return visual_tokens.read_video(
            entry.files[0], entry.duration, self.settings, self.encoding.encoder, patches
        )

    def pixels(self, entry: Entry, images: np.ndarray) -> np.ndarray:
        """uint8 [images, H, W, 3], for a run that does not store tokens."""
        settings, tiles = self.settings, self.settings.vision.grid**2
        clock, duration = time_format(settings.time), entry.duration
        frames = (images[:, None] * tiles + np.arange(tiles)).ravel().tolist()
        times = [clock.frame_time(n, duration) for n in frames if n < clock.frame_count(duration)]
        with video.Video(entry.files[0]) as source:
            return np.stack(list(visual_tokens.images_of(source, settings, times)))

    def inspect(
        self, found: Mapping[str, tuple[str, ...]], durations: Mapping[str, float | None]
    ) -> tuple[dict[str, Entry], dict[str, str]]:
        """The readable videos, and what is wrong with the others. Hosts share the work."""
        if self.from_features:
            self.layouts = feature_rows.survey(found, durations, self.settings)
        entries, problems = {}, {}
        for name in progress(hosts.share(sorted(found)), "checking", "video"):
            try:
                entries[name] = dataclasses.asdict(self._inspect(found[name], durations[name]))
            except AiemError as error:
                problems[name] = str(error)
        sound = {name: from_dict(Entry, entry) for name, entry in hosts.merge(entries).items()}
        return sound, hosts.merge(problems) | feature_rows.cut_short(sound)

    def _inspect(self, paths: tuple[str, ...], annotated: float | None) -> Entry:
        # Reading every file at every start would be slow, so the result is noted by its stamp.
        timing = [annotated, self.settings.data.features_per_second] if self.from_features else []
        stamps = [files.stamp(file) for path in paths for file in contents.files_of(path)]
        name = files.digest(paths, stamps, timing, self.layouts)
        note = self.store.folder.parent / "seen" / f"{name}.json"
        if not (noted := checksums.read_note(note)):
            noted = self._read(paths, annotated)
            checksums.write_note(note, noted)
        content, duration, rows = noted
        widths = tuple(layout.width for layout in self.layouts)
        return Entry(paths, content, duration, widths, tuple(rows))

    def _read(self, paths: tuple[str, ...], annotated: float | None) -> list[Any]:
        """A digest of the files and of any corrections to them, the duration, and the rows."""
        corrections: list[Any]
        if self.from_features:
            streams = feature_rows.read_streams(paths, annotated, self.settings, self.layouts)
            duration, rows = streams.duration, list(map(len, streams.rows))
            corrections = [] if streams.as_stored else [(a.width, a.axis) for a in self.layouts]
        else:
            (duration, corrections), rows = video.scan(paths[0]), []
        content = files.digest(list(map(contents.digest, paths)), duration, *corrections)
        return [content, duration, rows]

    def fill(
        self, entries: Mapping[str, Entry], before: Callable[[], None] | None = None
    ) -> dict[str, str]:
        """Stores what is absent or damaged, and says which videos turned out to be unreadable."""
        if not self.has_pooled:
            return {}
        by_content = {entry.content: entry for entry in entries.values()}
        problems = self.store.fill(
            {content: self.shapes(entry) for content, entry in by_content.items()},
            lambda missing: self._make([by_content[content] for content in missing]),
            "video",
            before,
        )
        return {name: problems[e.content] for name, e in entries.items() if e.content in problems}

    def images(self, entry: Entry) -> int:
        """How many frames, grids or rows of features are stored of the video."""
        return self.shapes(entry)["pooled"][0]

    def shapes(self, entry: Entry) -> Shapes:
        """Of the video's stored arrays, by their names."""
        if self.from_features:
            rows = feature_rows.row_count(self.settings, entry.duration)
            return {"pooled": (rows, sum(entry.widths))}
        return self.encoding.shapes(visual_tokens.image_count(self.settings, entry.duration))

    def _make(self, entries: Sequence[Entry]) -> Made:
        settings = self.settings
        if not self.from_features:
            readers = {entry.content: StreamReader(settings) for entry in entries}
            images = {
                e.content: visual_tokens.every_image(
                    e.files[0], e.duration, settings, readers[e.content]
                )
                for e in entries
            }
            with closing(self.encoding.run(images)) as results:
                for name, made in results:
                    reader = readers.pop(name)
                    yield name, made if isinstance(made, AiemError) else made.with_streams(reader)
            return
        for entry in entries:
            try:
                streams = feature_rows.read_streams(
                    entry.files, entry.duration, settings, self.layouts
                )
            except AiemError as error:
                yield entry.content, error
            else:
                yield entry.content, feature_rows.visual_tokens_of(streams, settings)
