"""ELAN's own documents, and its tab-delimited export where that has no header.

Give the `.eaf` document or the tab-delimited export. `--columns sentence=TIER` chooses among
several tiers.
"""

import itertools
import re
from collections import defaultdict
from dataclasses import replace
from xml.etree import ElementTree

from aiem_jax.annotations.clock import parse_seconds
from aiem_jax.annotations.context import Context
from aiem_jax.annotations.ids import as_path, path_in, without_extension
from aiem_jax.annotations.lines import matches, numbered
from aiem_jax.annotations.records import Contents, Entry, by_file_name
from aiem_jax.errors import AiemError
from aiem_jax.events import Event

# The export gives each time in one or more of these, in this order, and perhaps as a timecode.
_CLOCK, _SECONDS, _MILLISECONDS = r"\d\d:\d\d:\d\d\.\d{3}", r"\d{1,9}\.\d{1,3}", r"\d{1,10}"
_RESAVED = r"(?:0|[1-9]\d{0,8})(?:\.\d{1,3})?"  # seconds, once a spreadsheet has saved 4.000 as 4
_MEDIA_LINE = re.compile(r'^"?#(\w+:/.{1,4096}?) -- offset: (-?\d{1,15})[^\r\n]*', re.MULTILINE)


def is_document(text: str) -> bool:
    return "<ANNOTATION_DOCUMENT" in text[:2000]


def read_document(text: str, context: Context) -> Contents:
    try:
        root = ElementTree.fromstring(text.lstrip())  # expat limits entities, and fetches none
        video, origin = _main_video(root, context)
        tiers = {tier.attrib["TIER_ID"]: _annotations(tier) for tier in root.iter("TIER")}
        slots = {
            slot.get("TIME_SLOT_ID"): slot.get("TIME_VALUE") for slot in root.iter("TIME_SLOT")
        }
        by_id = {own.get("ANNOTATION_ID"): own for own in root.iterfind("TIER/ANNOTATION/*")}
        events = []
        for own in context.one_tier(tiers, "tiers"):
            timed = own
            for _ in tiers:  # a dependent tier has the times of its parent
                timed = by_id[timed.get("ANNOTATION_REF") or timed.get("ANNOTATION_ID")]
            first, last = (slots[timed.attrib[f"TIME_SLOT_REF{side}"]] for side in (1, 2))
            if first is None or last is None:
                raise AiemError(f"{context.name}: {_value(own)[:40]!r} is not aligned in time")
            start, end = ((int(time) + origin) / 1000 for time in (first, last))
            events.append(Event(start, end, _value(own)))
    except (ElementTree.ParseError, KeyError, ValueError) as error:
        raise AiemError(f"{context.name} is a damaged ELAN document ({error})") from None
    return by_file_name("an ELAN document", context.name, [Entry(video, events)])


def _annotations(tier: ElementTree.Element) -> list[ElementTree.Element]:
    return list(filter(_value, tier.iterfind("ANNOTATION/*")))


def _value(annotation: ElementTree.Element) -> str:
    return " ".join(annotation.findtext("ANNOTATION_VALUE", "").split())


def _main_video(root: ElementTree.Element, context: Context) -> tuple[str, int]:
    """Its name, and the millisecond in it at which the document's clock starts."""
    linked = [
        (_file_name(media.get("MEDIA_URL") or media.attrib["RELATIVE_MEDIA_URL"]), media)
        for media in root.iter("MEDIA_DESCRIPTOR")
        if not media.get("MIME_TYPE", "").startswith("audio")
    ]
    for name, media in [pair for pair in linked if context.videos.has(pair[0])] or linked:
        return name, int(media.get("TIME_ORIGIN", 0))
    return context.own_id, 0


def _file_name(url: str) -> str:
    return as_path(path_in(url)).rpartition("/")[2]


def about_its_media(text: str, context: Context) -> tuple[str, Context]:
    """An export may start with a line for each linked file, of which the first is its video."""
    if not (media := _MEDIA_LINE.match(text)):
        return text, context
    if int(media[2]):
        raise AiemError(
            f"{context.name} does not say whether its times include the video's offset of "
            f"{media[2]} ms: give the .eaf file itself"
        )
    own_id = without_extension(_file_name(media[1]))
    return _MEDIA_LINE.sub("", text), replace(context, own_id=own_id)


def read_export(text: str, context: Context) -> Contents | None:
    """None for any other text. A row has a tier, perhaps a participant, times and a sentence."""
    first = next((line for _, line in numbered(text[:20_000])), "")
    every = (_CLOCK, _SECONDS, _MILLISECONDS)
    choices = [own for n in (3, 2, 1) for own in itertools.combinations(every, n)]
    for notations in [*choices, (_RESAVED,)]:
        time = rf"\t({notations[0]})" + "".join(rf"\t{other}" for other in notations[1:])
        time += r"(?:\t\d\d:\d\d:\d\d[:;]\d\d)?"
        pattern = re.compile(
            rf"([^\t]+)(?:\t[^\t]*){{0,2}}?{time}{time}(?:{time})?"
            r"(?:\t([^\t]*)(?:\t([^\t]+\.eaf).*)?)?"
        )
        if pattern.fullmatch(first) and not _is_table_row(first.split("\t"), context):
            break
    else:
        return None
    per_second = 1000 if notations[0] == _MILLISECONDS else 1
    tiers = defaultdict(list)
    for row in matches(text, context.name, pattern, "a tier, times and an annotation"):
        start, end = (parse_seconds(time) / per_second for time in (row[2], row[3]))
        event = Event(start, end, (row[5] or "").strip())
        tiers[row[1].strip()].append(Entry(row[6] or context.own_id, [event]))
    return by_file_name("ELAN's export", context.name, context.one_tier(tiers, "tiers"))


def _is_table_row(cells: list[str], context: Context) -> bool:
    """Four cells may also be a video, a start, an end and a sentence."""
    if len(cells) != 4 or not cells[1]:
        return len(cells) < 4
    if context.is_video(cells[0]):
        return True
    if cells[0] == "default" or context.is_named_after_a_video():  # ELAN's name for a first tier
        return False
    return cells[1].isdecimal() or not context.name.lower().endswith(".txt")
