"""The index of a folder of pages. It lists the least sure videos first, and saves one table.

A browser may give each file its own storage. So the index is the one editor of all its videos, and
holds their drafts and edits. A page hands it the pictures, and leads to it when it is opened.
"""

import logging
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from aiem_jax.annotations.page import DATA, data_in
from aiem_jax.annotations.records import AnnotatedVideo
from aiem_jax.platform import files, outputs
from aiem_jax.render.destinations import SUFFIXES, Source
from aiem_jax.render.page import Draft, around_video, data_line, named

NAME = "aiem-index.html"  # a page opens the file of this name, which must not be a stranger's
_KIND = SUFFIXES["html"]

log = logging.getLogger(__name__)


class Page(NamedTuple):
    path: str
    source: Source
    references: Sequence[AnnotatedVideo]


def write_index(pages: Sequence[Page], guard: outputs.Guard) -> None:
    """Of pages that were just written, and of those that the folder's index lists already."""
    pages = [p for p in pages if p.path.endswith(p.source.id + _KIND) and not p.source.is_stream]
    if not pages:
        return
    folder = pages[0].path.removesuffix(pages[0].source.id + _KIND)
    name, listed = _find_index(folder)
    if len(pages) == 1 and not listed:
        return
    for page in pages:
        _add_to_index(page, "../" * page.source.id.count("/") + name, guard)
    drafts = []
    for path in sorted({*listed, *(page.path.removeprefix(folder) for page in pages)}):
        if draft := _data_of(folder + path, "draft"):
            drafts.append(draft | {"page": quote(path, errors="surrogateescape")})
    drafts.sort(key=_sureness)
    text = "".join(around_video("All videos", data_line("index", drafts)))
    written = guard.write_text(folder + name, _KIND, text)
    log.info("to correct %d videos and save one table, open %s", len(drafts), written)


def _find_index(folder: str) -> tuple[str, list[str]]:
    """The name of the folder's index, or a free name, and the paths of the pages that it lists."""
    names = outputs.numbered(NAME, _KIND)
    while files.absolute(folder + (name := next(names))).exists():
        if drafts := _data_of(folder + name, "index"):
            return name, [unquote(draft["page"], errors="surrogateescape") for draft in drafts]
    return name, []


def _add_to_index(page: Page, link: str, guard: outputs.Guard) -> None:
    """Tells a page the way to its index, and its video's name and group in the folder's table."""
    text = _text_of(page.path)
    if draft := data_in(text, "draft", page.path):
        group = next((video.group for video in page.references if video.group), "")
        draft = named(draft, page.source.name) | {"group": group, "index": link}
        line = data_line("draft", draft)
        guard.write_text(page.path, _KIND, DATA.sub(lambda _: line, text, count=1))


def _sureness(draft: Draft) -> float:
    """The mean score. A video with no events comes first, since the model may have missed them."""
    return statistics.fmean([event["score"] for event in draft["events"]] or [-1])


def _data_of(path: str, kind: str) -> Any:
    return data_in(_text_of(path), kind, path)


def _text_of(path: str) -> str:
    file = files.absolute(path)
    if outputs.is_stream(path) or not file.exists() or file.is_dir():
        return ""
    return file.read_bytes().decode(errors="replace")
