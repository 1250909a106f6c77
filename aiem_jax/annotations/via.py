"""The VGG Image Annotator's temporal segments, from its CSV export or its JSON project.

Give the CSV export or the JSON project. `--columns sentence=ATTRIBUTE` chooses among several
attributes.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from aiem_jax.annotations.context import Context
from aiem_jax.annotations.ids import path_in
from aiem_jax.annotations.json_fields import (
    event_of,
    expect,
    field,
    first_of,
    parse_json,
    typed_field,
)
from aiem_jax.annotations.records import Contents, Entry, by_file_name, without_folders
from aiem_jax.annotations.tables import Table
from aiem_jax.errors import AiemError

Segment = tuple[str, Any, Any, Any]  # its place in the file, its video, its times and its values

_NO_VALUE = ("", "_DEFAULT")  # the second names the timeline that a new project starts with
_TEXT, _CHECKBOX = 1, 2  # types of attribute


def is_export(text: str) -> bool:
    return all(word in text[:100_000] for word in ("metadata_id", "file_list", "temporal_"))


def read_export(text: str, context: Context) -> Contents:
    table = Table(text, context.name, {"file_list": (), "metadata": ()})
    stated = re.search(r'(?m)^"?# ATTRIBUTES? = (\{.*\})', "".join(table.titles))
    try:
        attributes = parse_json(stated[1], context.name) if stated else {}
    except AiemError:
        raise AiemError(
            f"{context.name}: its ATTRIBUTE line is damaged, as it is once a spreadsheet has saved "
            "the file: export it from VIA again"
        ) from None
    return _read(_exported(table), attributes, context)


def _exported(table: Table) -> Iterator[Segment]:
    headings = ("temporal_coordinates", "temporal_segment_start", "temporal_segment_end")
    places = [table.place(heading) for heading in ("file_list", "metadata", *headings)]
    for line, (videos, values, both, *sides) in table.rows(places, text=len(table.header)):
        listed, own, times = (
            parse_json(cell, table.name, line) for cell in (videos, values, both or "null")
        )
        yield f"{table.name}, line {line}", first_of(listed), times if both else sides, own


def read_project(project: Mapping[str, Any], context: Context) -> Contents:
    name = context.name

    def segments() -> Iterator[Segment]:
        for key, own in typed_field(project, "metadata", dict, name).items():
            place = f"{name}, segment {key}"
            view = field(project["view"], str(field(own, "vid", place)), f'{name}: "view"')
            file_id = str(first_of(field(view, "fid_list", place)))
            video = field(field(project["file"], file_id, f'{name}: "file"'), "fname", place)
            yield place, video, field(own, "z", place), field(own, "av", place)

    return _read(segments(), typed_field(project, "attribute", dict, name), context)


def _read(segments: Iterable[Segment], attributes: Mapping[str, Any], context: Context) -> Contents:
    tiers = defaultdict(list)
    for place, video, times, values in segments:
        if len(expect(times, list, f"{place}: the times")) < 2:  # a region in a frame or a picture
            continue
        for key, value in expect(values, dict, f"{place}: the metadata").items():
            if key.isdecimal() and key not in attributes:
                raise AiemError(f"{place}: the file does not say what attribute {key} is")
            tier, sentence = _named(attributes.get(key, key), str(value).strip())
            if sentence not in _NO_VALUE:
                id = path_in(expect(video, str, f"{place}: the file"))
                tiers[tier].append(Entry(id, [event_of(times, sentence, place)]))
    entries = without_folders(context.one_tier(tiers, "attributes"))
    return by_file_name("VIA's temporal segments", context.name, entries)


def _named(attribute: Any, value: str) -> tuple[str, str]:
    """The attribute's name, and the value in words: a choice is stored as its option's key."""
    if not isinstance(attribute, dict):
        return str(attribute), value
    options = attribute.get("options")
    if isinstance(options, dict) and attribute.get("type") != _TEXT:
        keys = value.split(",") if attribute.get("type") == _CHECKBOX else [value]
        value = ", ".join(str(options.get(key, key)) for key in keys)
    return str(attribute.get("aname")), value
