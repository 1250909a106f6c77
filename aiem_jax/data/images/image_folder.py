"""A folder of images, with a table of their captions."""

import logging
import os
import unicodedata
from collections import defaultdict

from etils import epath

from aiem_jax.annotations.tables import parse_table, read_text
from aiem_jax.data.images.image_source import MOST_IMAGE_BYTES, Sample
from aiem_jax.errors import AiemError, some_of
from aiem_jax.media.images import SUFFIXES
from aiem_jax.media.library import walk
from aiem_jax.platform import files
from aiem_jax.text.vocabulary import one_line

COLUMNS = {
    "image": ("file name", "image name", "image path", "file path", "file", "path", "image id"),
    "caption": ("sentence", "text", "description", "comment"),
}
log = logging.getLogger(__name__)


class ImageFolder:
    """Each image is one sample, with all of its captions. The rows' order does not matter."""

    def __init__(self, table: epath.Path) -> None:
        rows = parse_table(read_text(table), str(table), COLUMNS, is_data=_names_an_image)
        found = _by_name(table.parent)
        captions: dict[str, list[str]] = defaultdict(list)
        missing = set()
        for row in rows:
            if not row["image"]:
                raise AiemError(f"{table}, line {row.line}: no image is named")
            name = _plain(row["image"])
            paths = found.get(name) or found.get(name.rpartition("/")[2], [])
            if len(paths) > 1:
                raise AiemError(f"{table}, line {row.line}: {name} could be {some_of(paths)}")
            if not paths:
                missing.add(name)
            elif caption := one_line(row["caption"]):
                captions[paths[0]].append(caption)
        _report_missing(table, sorted(missing), len(captions))

        self.folder = table.parent
        self.samples = sorted((name, sorted(texts)) for name, texts in captions.items())
        stamps = [files.stamp(os.fspath(self.folder / name)) for name, _ in self.samples]
        self.fingerprint = files.digest(self.samples, [size for _, size, *_ in stamps])
        self.stamp = files.digest(stamps)

    def __len__(self) -> int:
        return len(self.samples)

    def read(self, index: int) -> Sample:
        name, captions = self.samples[index]
        with (self.folder / name).open("rb") as file:
            return Sample(os.fspath(self.folder / name), file.read(MOST_IMAGE_BYTES), captions)


def _names_an_image(cells: list[str]) -> bool:
    return os.path.splitext(cells[0])[1].lower() in SUFFIXES


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")


def _by_name(folder: epath.Path) -> dict[str, list[str]]:
    """Paths below the folder, by whole path and by file name with or without its ending."""
    paths = [os.fspath(path.relative_to(folder)) for path in walk(folder, SUFFIXES)]
    found = defaultdict(list)
    for path in paths:
        name = _plain(os.path.basename(path))
        found[name].append(path)
        found[os.path.splitext(name)[0]].append(path)
    return {**found, **{_plain(path): [path] for path in paths}}


def _report_missing(table: epath.Path, missing: list[str], present: int) -> None:
    lost = f"{len(missing):,} images of {table} are not in its folder ({some_of(missing, 3)})"
    if len(missing) > present:
        raise AiemError(f"{lost}, and only {present:,} are")
    if not present:
        raise AiemError(f"{table} holds no captions")
    if missing:
        log.warning("%s, and are left out", lost)
