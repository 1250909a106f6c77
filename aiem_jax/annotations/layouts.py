"""Tells from a file's content which reader it needs."""

import itertools
import locale
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from etils import epath

from aiem_jax.annotations import (
    activitynet,
    boris,
    json_fields,
    json_records,
    lines,
    page,
    spreadsheet,
    subtitles,
    vid2seq,
    vitt,
    workbook,
)
from aiem_jax.annotations.headings import Chosen
from aiem_jax.annotations.ids import without_extension
from aiem_jax.annotations.records import Contents, Entry, Split, contents
from aiem_jax.annotations.tables import NoHeaderError, Table, read_text
from aiem_jax.errors import AiemError, some_of
from aiem_jax.platform import files

KNOWN = (
    "The known layouts are a CSV, TSV or .xlsx table of video, start, end and sentence (--columns "
    "names other headings), also from EPIC-Kitchens, ELAN, BORIS or Vid2Seq; SRT and WebVTT; "
    "ActivityNet Captions, TACoS, YouCook2, COIN, ViTT, Charades-STA, QVHighlights and TimeChat; "
    "and whatever `aiem caption` writes"
)
_TEXT_SUFFIXES = (".json", ".jsonl", ".csv", ".tsv", ".txt", ".html")
_LANGUAGES = {name.partition("_")[0] for name in locale.windows_locale.values()} | {
    *("no", "eng", "fra", "fre", "deu", "ger", "spa", "ita", "por", "nld", "dut", "rus", "pol"),
    *("tur", "swe", "ara", "hin", "jpn", "kor", "zho", "chi"),
}
_LANGUAGE = re.compile(r"(.+)\.([a-z]{2,3})(?:[-_]\w{2,8})*(?:\.(?:forced|sdh|cc))?", re.IGNORECASE)
_DEEPEST = 8  # folders below the one that the user names


def read_path(path: epath.Path, split: Split, chosen: Chosen) -> Contents:
    if path.is_dir():
        return _read_folder(path, split, chosen)
    return _read_file(path, _video_named_by(path.name), split, chosen)


def _video_named_by(name: str) -> str:
    """`a.srt`, `a.en-GB.vtt`, `a.mp4.srt` and `a.chapters.txt` are all about the video `a`."""
    stem = re.sub(r"(?<=[^/])(\.chapters)?\.\w+$", "", name, flags=re.IGNORECASE)
    tagged = _LANGUAGE.fullmatch(stem) if name.lower().endswith(subtitles.SUFFIXES) else None
    return without_extension(tagged[1] if tagged and tagged[2].lower() in _LANGUAGES else stem)


def _read_file(file: epath.Path, own_id: str, split: Split, chosen: Chosen) -> Contents:
    name, suffix = str(file), file.suffix.lower()
    if suffix in workbook.SUFFIXES:
        return _read_workbook(file, own_id, chosen)
    if suffix not in (*_TEXT_SUFFIXES, *subtitles.SUFFIXES) and _is_binary(file):
        raise _unknown(f"{name} is neither text nor an .xlsx workbook")
    text = read_text(file)
    if file.name.endswith("_id.txt") and not re.search(r"[,;\t#:]", text):
        if not (whole := file.parent / vitt.ANNOTATIONS).exists():
            raise AiemError(f"{name} is a ViTT id list, and needs {vitt.ANNOTATIONS} beside it")
        return _read_json(read_text(whole), whole, split, chosen, file)
    if suffix in subtitles.SUFFIXES or subtitles.is_subtitles(text):
        layout, events = subtitles.read_subtitles(text, name)
        return contents(layout, name, [(own_id, None, events)])
    if suffix in (".json", ".jsonl") or re.match(r'\s*(\[\s*)?\{\s*["}]', text):
        ids = file.parent / vitt.ID_LISTS[split]
        return _read_json(text, file, split, chosen, ids if ids.exists() else None)
    if found := page.read_page(text, name, own_id) or lines.read_lines(text, name, own_id):
        return found
    try:
        return _read_table(text, name, own_id, chosen)
    except NoHeaderError as error:
        raise _unknown(str(error)) from None


def _read_table(text: str, name: str, own_id: str, chosen: Chosen) -> Contents:
    try:
        table = spreadsheet.open_table(text, name, chosen)
    except NoHeaderError:
        with suppress(NoHeaderError):
            return boris.read_boris(Table(text, name, boris.COLUMNS))
        raise
    if vid2seq.is_vid2seq(table):
        return vid2seq.read_vid2seq(table)
    return spreadsheet.read_spreadsheet(table, chosen, own_id)


def _read_workbook(file: epath.Path, own_id: str, chosen: Chosen) -> Contents:
    found, causes = {}, []
    for title, text in workbook.read_sheets(file).items():
        try:
            found[title] = _read_table(text, f"{file}, sheet {title}", own_id, chosen)
        except NoHeaderError as error:
            causes.append(str(error))
    if len(found) > 1:
        raise AiemError(f"{file} has events in the sheets {some_of(found)}: save each on its own")
    for title, (layout, sets) in found.items():
        return Contents(f"{layout} in sheet {title}", sets)
    raise _unknown(causes[0] if causes else f"{file} has no sheets")


def _read_json(
    text: str, file: epath.Path, split: Split, chosen: Chosen, vitt_ids: epath.Path | None
) -> Contents:
    name = str(file)
    if json_fields.is_json_lines(text):
        return _read_records(json_fields.json_lines(text, name), name, chosen, vitt_ids)
    content = json_fields.parse_json(text, name)
    if isinstance(content, list):
        return _read_records(json_fields.listed_records(content, name), name, chosen, vitt_ids)
    json_fields.expect(content, dict, name)
    if isinstance(content.get("database"), dict):
        return activitynet.read_database(content["database"], name, split)
    if isinstance(content.get("results"), dict) and "timestamps" not in content["results"]:
        return activitynet.read_results(content["results"], name)
    if "id" not in content and _has(_first(content.get("annotations")), "image_id"):
        records = json_fields.listed_records(content["annotations"], name)
        return _read_records(records, name, chosen, vitt_ids)
    values = content.values()
    if not content or any(_has(video, "timestamps", "sentences") for video in values):
        return activitynet.read_activitynet(content, name)
    if all(isinstance(v, list) and (not v or _has(v[0], "timestamp")) for v in values):
        return activitynet.read_results(content, name)
    return _read_records(iter([(f"{name}, line 1", content)]), name, chosen, vitt_ids)


def _read_records(
    records: json_fields.Records, name: str, chosen: Chosen, vitt_ids: epath.Path | None
) -> Contents:
    if (top := next(records, None)) is None:
        return Contents("an empty list", [])
    first, records = top[1] if isinstance(top[1], dict) else {}, itertools.chain([top], records)
    if keys := json_records.event_keys(chosen, first):
        layout = f"JSON records ({', '.join(keys)})"
        return contents(layout, name, json_records.flat_events(records, keys))
    if _has(first, "relevant_windows"):
        return contents("QVHighlights", name, json_records.qvhighlights(records))
    if _has(first, "image_id") and _has(first, "segments", "timestamp"):
        return contents("TimeChat", name, json_records.timechat(records))
    marks = first.get("annotations")
    if _has(first, "id") and (marks == [] or _has(_first(marks), "timestamp", "tag")):
        return vitt.read_vitt(records, name, vitt_ids)
    keys_shown = f", with the keys {some_of(repr(key[:40]) for key in first)}" if first else ""
    raise _unknown(f"{name} is JSON in a layout that is not supported{keys_shown}")


def annotation_files(folder: epath.Path) -> list[epath.Path]:
    """Where there are subtitles, other files are passed over."""
    paths = list(_files_below(folder))
    for suffixes in subtitles.SUFFIXES, _TEXT_SUFFIXES:
        if found := [path for path in paths if path.suffix.lower() in suffixes]:
            return found
    return []


def _read_folder(folder: epath.Path, split: Split, chosen: Chosen) -> Contents:
    """A file for each video."""
    if not (found := annotation_files(folder)):
        raise _unknown(f"{folder} holds no subtitles or other annotation files")
    layouts: dict[str, None] = {}
    sources: dict[str, epath.Path] = {}

    def entries() -> Iterator[Entry]:
        for file in found:
            own_id = _video_named_by(str(file).removeprefix(f"{folder}/"))
            if not file.stat().length:  # as `aiem caption` leaves for a video with no events
                yield own_id, None, ()
                continue
            layout, sets = _read_file(file, own_id, split, chosen)
            layouts[layout] = None
            for video in (video for videos in sets for video in videos.values()):
                if (other := sources.setdefault(video.id, file)) != file or len(sets) > 1:
                    raise AiemError(f"{other} and {file} are both about {video.id}: keep one")
                yield video.id, video.duration, video.events

    sets = contents("", str(folder), entries()).sets
    return Contents(f"a folder of {some_of(layouts, 3) or 'empty files'}", sets)


def _files_below(folder: epath.Path, depth: int = 0) -> Iterator[epath.Path]:
    for path in files.children(folder):
        if path.name.startswith("."):
            continue
        if not path.is_dir():
            yield path
        elif depth < _DEEPEST:
            yield from _files_below(path, depth + 1)


def _is_binary(file: epath.Path) -> bool:
    with suppress(OSError), file.open("rb") as opened:
        return file.stat().length > 0 and b"\0" in opened.read(4096)
    return False


def _has(record: Any, *keys: str) -> bool:
    """Whether it is an object with any of the keys."""
    return isinstance(record, dict) and any(key in record for key in keys)


def _first(records: Any) -> Any:
    return records[0] if isinstance(records, list) and records else None


def _unknown(cause: str) -> AiemError:
    return AiemError(f"{cause}. {KNOWN}")
