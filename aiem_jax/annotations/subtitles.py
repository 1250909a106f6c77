"""SRT and WebVTT. Each cue is an event."""

import html
import re

from aiem_jax.annotations.tables import lines_of
from aiem_jax.errors import AiemError
from aiem_jax.events import Event

SUFFIXES = (".srt", ".vtt")
MOST_CHARACTERS = 20 << 20

_TIME = {"srt": r"\d{1,2}:\d{1,2}:\d{1,2}[.,]\d{1,3}", "vtt": r"(?:\d{1,4}:)?\d\d:\d\d\.\d{3}"}
_START = re.compile(r"\s*(?:WEBVTT|\d+\s+\d+:\d+:\d+[.,]\d+ *-->)")


def is_subtitles(text: str) -> bool:
    return bool(_START.match(text))


def read_subtitles(text: str, name: str) -> tuple[str, list[Event]]:
    """The format's name, and the cues without their markup."""
    import pysubs2

    if len(text) > MOST_CHARACTERS:
        raise AiemError(f"{name} is larger than the limit of {MOST_CHARACTERS >> 20} MB")
    format = "vtt" if text.lstrip().startswith("WEBVTT") else "srt"
    text = "".join(line.rstrip("\r\n") + "\n" for line in lines_of(text))
    timing = re.compile(rf"\s*{_TIME[format]}\s*-->\s*{_TIME[format]}(?!\d)")
    count = 0
    for number, line in enumerate(text.split("\n"), 1):
        count += bool(found := timing.match(line))
        if not found and re.match(r"\s*-?\d+:[\d:.,]+\s*[-\u2013\u2014]+>", line):
            raise AiemError(f"{name}, line {number}: {line[:60]!r} is not a cue's start and end")
    cues = pysubs2.SSAFile.from_string(_cues_only(text, format), format).events
    if len(cues) != count or (format == "srt" and text.strip() and not count):
        raise AiemError(f"{name}: each cue needs a line like 00:00:01,000 --> 00:00:04,000")
    events = [Event(cue.start / 1000, cue.end / 1000, _plain(cue.text, format)) for cue in cues]
    return {"srt": "SRT", "vtt": "WebVTT"}[format], events


def _cues_only(text: str, format: str) -> str:
    """pysubs2 would take WebVTT's notes, cue names and word timings for a cue's text.

    It also drops a number that ends a cue, as the next one's, so each cue is followed by one.
    """
    text = re.sub(r"\n{3,}", "\n\n", text)
    if format == "srt":
        return text.rstrip() + "\n\n0\n"
    text = re.sub(r"<[\d:.]+>", "", text).replace("\\", "&#92;")
    blocks = (block for block in text.split("\n\n") if "-->" in block)
    cues = (block[block.rfind("\n", 0, block.index("-->")) + 1 :] for block in blocks)
    return "".join(f"{cue.rstrip()}\n\n0\n" for cue in cues)


def _plain(text: str, format: str) -> str:
    text = re.sub(r"\{\\[^{}]*\}", "", text).replace(
        "\\N", " "
    )  # as pysubs2 marks styles and lines
    text = html.unescape(text) if format == "vtt" else text
    return " ".join(text.replace("\u2060", "").split())  # `aiem caption` escapes SRT with those
