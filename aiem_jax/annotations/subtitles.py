"""Subtitles.

SRT, WebVTT, ASS, SSA, TTML, SAMI, MicroDVD, MPL2 and TMP are read. A file is named after its video,
as in `kitchen.en.srt`. Each cue is an event, and rolling captions give each line once.
"""

import html
import itertools
import re
from typing import Any, NamedTuple

from aiem_jax.annotations.clock import parse_seconds
from aiem_jax.annotations.context import Context
from aiem_jax.annotations.records import Contents, Entry, contents
from aiem_jax.annotations.tables import lines_of
from aiem_jax.annotations.timecodes import from_video_start
from aiem_jax.errors import AiemError
from aiem_jax.events import Event

SUFFIXES = (".srt", ".vtt", ".ass", ".ssa", ".ttml", ".dfxp", ".smi", ".sami", ".sub", ".mpl")
MOST_CHARACTERS = 20 << 20  # characters in a file of subtitles

# By pysubs2's name: the format's own name, and how a file starts.
_FORMATS = {
    "vtt": ("WebVTT", r"WEBVTT"),
    "srt": ("SRT", r"\d+\s+\d+:\d+:\d+[.,]\d+ *-->"),
    "ass": ("SubStation Alpha", r"\[Script Info\]"),
    "ttml": ("TTML", r"(?s:<.{0,2000}?http://www\.w3\.org/ns/ttml)"),
    "sami": ("SAMI", r"<SAMI"),
    "microdvd": ("MicroDVD", r"\{\d+\}\{\d+\}"),
    "mpl2": ("MPL2", r"\[\d+\]\[\d+\]"),
    "tmp": ("TMP", r"\d\d?:\d\d:\d\d:(?!\d\d[\t,;|])"),
    "json": ("pysubs2's JSON", r'\{\s*"info":\s*\{[^{}]*\},\s*"styles"'),
}
_TIME = r"(?:\d{1,4}:)?\d\d?:\d\d?[.,]\d{1,3}"
_TIMING = re.compile(rf"\s*({_TIME})\s*-->\s*({_TIME})(?!\d)")
_BROKEN_TIMING = re.compile(r"\s*-?\d+:[\d:.,]+\s*[-\u2013\u2014]+>")
_MARKUP = re.compile(r"</?[a-zA-Z][^<>]*>|<[\d:.]+>")
_STYLE = re.compile(r"\{\\[^{}]*\}")
_ENTITY = re.compile(r"&#?\w{1,32};")
_FLASH_SECONDS = 0.05  # between two rolling cues, YouTube shows the old line alone for 0.01 s


class _Cue(NamedTuple):
    start: float
    end: float
    lines: list[str]


def format_of(text: str, suffix: str) -> str | None:
    """None if these are not subtitles."""
    start = text[:10_000].lstrip()
    found = (key for key, (_, sign) in _FORMATS.items() if re.match(sign, start, re.IGNORECASE))
    return next(found, "srt" if suffix in SUFFIXES else None)


def read_subtitles(text: str, format: str, context: Context) -> Contents:
    if len(text) > MOST_CHARACTERS:
        raise AiemError(f"{context.name} is larger than the limit of {MOST_CHARACTERS >> 20} MB")
    text = "".join(line.rstrip("\r\n") + "\n" for line in lines_of(text))
    if format in ("srt", "vtt"):
        cues = _srt_or_vtt(text, format, context.name)
    else:
        cues = _through_pysubs2(text, format, context)
    cues = _without_highlights(cues) if "<u>" in text else cues
    events = [Event(cue.start, cue.end, " ".join(cue.lines).strip()) for cue in _unrolled(cues)]
    events = from_video_start(context, context.own_id, events)
    return contents(_FORMATS[format][0], context.name, [Entry(context.own_id, events)])


def _srt_or_vtt(text: str, format: str, name: str) -> list[_Cue]:
    """pysubs2 takes any line with two times for a new cue, and WebVTT's notes for text."""
    cues: list[_Cue] = []
    for number, line in enumerate(text.split("\n"), 1):
        if timing := _TIMING.match(line):
            before = cues[-1].lines if cues and format == "srt" else []
            if before and before[-1].strip().isdecimal():  # this cue's number
                before.pop()
            try:
                cues.append(_Cue(parse_seconds(timing[1]), parse_seconds(timing[2]), []))
                continue
            except ValueError:
                pass
        if timing or _BROKEN_TIMING.match(line):
            raise AiemError(f"{name}, line {number}: {line[:60]!r} is not a cue's start and end")
        if cues:
            cues[-1].lines.append(line)
    if format == "srt" and text.strip() and not cues:
        raise AiemError(f"{name}: each cue needs a line like 00:00:01,000 --> 00:00:04,000")

    def plain(lines: list[str]) -> list[str]:
        if format == "vtt":  # notes and the next cue's name come after an empty line
            return _plain(_MARKUP.sub("", "\n".join(itertools.takewhile(bool, lines))))
        return _plain(_STYLE.sub("", _MARKUP.sub("", "\n".join(lines))).replace("\\N", "\n"))

    return [cue._replace(lines=plain(cue.lines)) for cue in cues]


def _through_pysubs2(text: str, format: str, context: Context) -> list[_Cue]:
    import pysubs2

    options: dict[str, Any] = {"strict_fps_inference": False}  # MicroDVD's first cue may give it
    if format == "microdvd" and not re.match(r"\s*\{[01]\}\{[01]\}\d[\d.]*\s", text):
        facts = context.videos.facts(context.own_id)
        if not (rate := context.fps or (facts and facts.fps)):
            raise context.no_rate("counts frames")
        options = {"fps": rate}
    if format == "ass" and "[v4 styles]" in text.lower():
        format = "ssa"
    try:
        found = pysubs2.SSAFile.from_string(text.lstrip(), format, **options).get_text_events()
    except Exception as error:  # its parsers raise many kinds
        cause = str(error)[:100] or type(error).__name__
        raise AiemError(f"{context.name}: these subtitles cannot be read ({cause})") from None
    cues = [_Cue(cue.start / 1000, cue.end / 1000, _plain(cue.plaintext)) for cue in found]
    if format in ("sami", "tmp"):  # a cue stays until the next, where pysubs2 guesses an end
        cues[:-1] = [cue._replace(end=after.start) for cue, after in itertools.pairwise(cues)]
    return cues


def _plain(text: str) -> list[str]:
    """The lines that show something. `aiem caption` keeps text from being markup with U+2060."""
    text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    lines = (" ".join(line.split()) for line in text.split("\n"))
    return [" ".join(line.replace("\u2060", "").split()) for line in lines if line]


def _without_highlights(cues: list[_Cue]) -> list[_Cue]:
    """Whisper can repeat a cue for each of its words, to underline that word."""
    joined: list[_Cue] = []
    for cue in cues:
        if joined and (joined[-1].end, joined[-1].lines) == (cue.start, cue.lines):
            cue = cue._replace(start=joined.pop().start)
        joined.append(cue)
    return joined


def _unrolled(cues: list[_Cue]) -> list[_Cue]:
    """The cues that show something. Rolling captions repeat the lines before, which are cut."""
    counts = [0, *itertools.starmap(_repeated_lines, itertools.pairwise(cues))]
    could_repeat = sum(len(cue.lines) > 1 or _is_flash(cue) for cue in cues[1:])
    mostly_repeats = 2 * sum(map(bool, counts)) > could_repeat and 4 * could_repeat >= len(cues)
    if mostly_repeats or any(n and _is_flash(cue) for cue, n in zip(cues, counts, strict=False)):
        cues = [cue._replace(lines=cue.lines[n:]) for cue, n in zip(cues, counts, strict=False)]
    return [cue for cue in cues if cue.lines]


def _repeated_lines(before: _Cue, cue: _Cue) -> int:
    may_add_nothing = _is_flash(cue) or _is_flash(before)  # a line may stay up through a pause
    most = min(len(cue.lines) if may_add_nothing else len(cue.lines) - 1, 4)
    return next((n for n in range(most, 0, -1) if cue.lines[:n] == before.lines[-n:]), 0)


def _is_flash(cue: _Cue) -> bool:
    return cue.end - cue.start <= _FLASH_SECONDS
