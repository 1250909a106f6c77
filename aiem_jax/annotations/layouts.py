"""Tells from a file's content which reader it needs."""

import re
from contextlib import suppress
from dataclasses import replace

from etils import epath

from aiem_jax.annotations import (
    boris,
    elan,
    frame_labels,
    json_layouts,
    lines,
    page,
    spreadsheet,
    subtitles,
    via,
    vid2seq,
    vitt,
    whisper,
    workbook,
)
from aiem_jax.annotations.context import Context
from aiem_jax.annotations.records import Contents
from aiem_jax.annotations.tables import NoHeaderError, UnknownLayoutError, read_text
from aiem_jax.errors import AiemError, some_of

KNOWN = (
    "The known layouts are a CSV, TSV or .xlsx table of video, start, end and sentence (--columns "
    "names other headings); subtitles and Whisper's timed outputs; the files of ELAN, BORIS, VIA, "
    "Label Studio, Premiere, LosslessCut and yt-dlp; whatever `aiem caption` writes; and those of "
    "the data sets that the manual lists under Annotation files"
)
TEXT_SUFFIXES = (".json", ".jsonl", ".csv", ".tsv", ".txt", ".html", ".eaf", ".llc")


def read_file(file: epath.Path, context: Context) -> Contents:
    suffix = file.suffix.lower()
    if suffix in workbook.SUFFIXES:
        return _read_workbook(file, context)
    if suffix not in (*TEXT_SUFFIXES, *subtitles.SUFFIXES) and _is_binary(file):
        raise UnknownLayoutError(f"{file} is neither text nor an .xlsx workbook")
    text = read_text(file)
    if file.name.endswith("_id.txt") and not re.search(r"[,;\t#:]", text):
        if not (whole := file.parent / vitt.ANNOTATIONS).exists():
            raise AiemError(f"{file} is a ViTT id list, and needs {vitt.ANNOTATIONS} beside it")
        return json_layouts.read_json(read_text(whole), replace(context, name=str(whole)), file)
    if format := subtitles.format_of(text, suffix):
        return subtitles.read_subtitles(text, format, context)
    if suffix == ".llc":
        return json_layouts.read_json5(text, context)
    if suffix in (".json", ".jsonl") or re.match(r'\s*(\[\s*)?\{\s*["}]', text):
        ids = file.parent / vitt.ID_LISTS[context.split]
        return json_layouts.read_json(text, context, ids if ids.exists() else None)
    if elan.is_document(text):
        return elan.read_document(text, context)
    text, context = elan.about_its_media(text, context)
    return (
        page.read_page(text, context.name, context.own_id)
        or lines.read_lines(text, context.name, context.own_id)
        or elan.read_export(text, context)
        or whisper.read_tsv(text, context)
        or frame_labels.read_frame_labels(text, context)
        or _read_table(text, context)
    )


def _read_table(text: str, context: Context) -> Contents:
    if context.name.endswith(".txt") and text.strip() and not re.search(r"\d", text):
        raise UnknownLayoutError(f"{context.name} has no times")
    if via.is_export(text):
        return via.read_export(text, context)
    if table := boris.open_table(text, context.name):
        return boris.read_boris(table, context)
    table = spreadsheet.open_table(text, context)
    if vid2seq.is_vid2seq(table):
        return vid2seq.read_vid2seq(table)
    return spreadsheet.read_spreadsheet(table, context)


def _read_workbook(file: epath.Path, context: Context) -> Contents:
    found, causes = {}, []
    for title, text in workbook.read_sheets(file).items():
        try:
            found[title] = _read_table(text, replace(context, name=f"{file}, sheet {title}"))
        except NoHeaderError as error:
            causes.append(str(error))
    if len(found) > 1:
        raise AiemError(f"{file} has events in the sheets {some_of(found)}: save each on its own")
    for title, (layout, sets) in found.items():
        return Contents(f"{layout} in sheet {title}", sets)
    raise UnknownLayoutError(causes[0] if causes else f"{file} has no sheets")


def _is_binary(file: epath.Path) -> bool:
    with suppress(OSError), file.open("rb") as opened:
        return file.stat().length > 0 and b"\0" in opened.read(4096)
    return False
