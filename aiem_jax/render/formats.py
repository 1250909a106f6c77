"""Events as text: JSON, JSON Lines, CSV, WebVTT, SRT, YouTube chapters, and plain lines."""

import csv
import html
import io
import json
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from aiem_jax.annotations.spreadsheet import NO_TEXT
from aiem_jax.annotations.tables import as_text_cell
from aiem_jax.events import Event
from aiem_jax.metrics.submission import submission

log = logging.getLogger(__name__)

VTT_HEADER = "WEBVTT\n\n"
MIN_CHAPTER_SECONDS, MIN_CHAPTERS = 10, 3  # YouTube ignores a list that breaks either
MOST_DESCRIPTION_BYTES = 5000  # YouTube refuses a longer description, and one with < or >
_ANGLES = str.maketrans("<>", "\uff1c\uff1e")
_LONGEST_TITLE = 100  # characters, where the chapters are too long
# How a live log begins, in each format that can be appended to.
LOG_STARTS = {
    "text": re.compile(r"(.*\n)?(\S+T\S+ )? *[\d:]+\.\d - +[\d:]+\.\d  "),
    "jsonl": re.compile(r'\{"video": .*"start": .*"end": .*"sentence": .*"score": '),
    "csv": re.compile(r"video,start,end,sentence,wall_clock\r?\n"),
}
_BREAKS = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")
# SRT has no escapes. An invisible word joiner in these places keeps text from becoming markup.
_SRT_MARKUP = re.compile(r"(?<=[<{\\])|(?<=--)(?=>)|(?<=&)(?=#?\w+;)")


def one_line(text: str) -> str:
    """Without line breaks, which end a cue, or control characters, which drive a terminal."""
    return _BREAKS.sub(" ", text).strip()


def in_order(events: Iterable[Event]) -> list[Event]:
    return sorted(events, key=lambda event: (event.start, event.end))


def clock(seconds: float, tenths: bool = False) -> str:
    """Such as 1:05, 1:02:05 or 1:05.3."""
    whole, tenth = divmod(round(seconds * 10) if tenths else int(seconds) * 10, 10)
    hours, minutes = divmod(whole // 60, 60)
    text = f"{hours}:{minutes:02}" if hours else f"{minutes}"
    return f"{text}:{whole % 60:02}" + (f".{tenth}" if tenths else "")


def _wall_clock(event: Event) -> str:
    """In ISO 8601. Only a live source's events have one."""
    return event.wall_clock.isoformat(timespec="milliseconds") if event.wall_clock else ""


def text_line(event: Event) -> str:
    span = f"{clock(event.start, True):>7} - {clock(event.end, True):>7}"
    when = f"{event.wall_clock.isoformat(timespec='seconds')} " if event.wall_clock else ""
    return f"{when}{span}  {one_line(event.sentence)}\n"


def jsonl_line(video_id: str, event: Event) -> str:
    fields = {
        "video": video_id,
        "start": round(float(event.start), 3),
        "end": round(float(event.end), 3),
        "sentence": event.sentence,
        "score": round(float(event.score), 4),
        "phrases": list(event.phrases),
    }
    if event.given_at is not None:
        fields["given_at"] = round(float(event.given_at), 3)
    if event.wall_clock:
        fields["wall_clock"] = _wall_clock(event)
    return json.dumps(fields) + "\n"


def csv_header(live: bool = False) -> str:
    return "video,start,end,sentence" + ",wall_clock" * live + "\n"


def csv_row(name: str, event: Event | None, live: bool = False) -> str:
    """`name` keeps its extension, or a spreadsheet would turn the id 007 into the number 7."""
    start = end = sentence = when = ""  # a row with only a name says that nothing happens there
    if event:
        start, end = (f"{time:.3f}".rstrip("0").rstrip(".") for time in (event.start, event.end))
        sentence, when = as_text_cell(one_line(event.sentence)) or NO_TEXT, _wall_clock(event)
    row = io.StringIO()
    # Where the locale's separator is not the comma, bare text could split into a formula.
    quoted = re.search(r"[;\t\r]", name + sentence)
    writer = csv.writer(
        row, quoting=csv.QUOTE_ALL if quoted else csv.QUOTE_MINIMAL, lineterminator="\n"
    )
    writer.writerow([as_text_cell(name), start, end, sentence, *[when] * live])
    return row.getvalue()


def to_csv(videos: Iterable[tuple[str, Iterable[Event]]], live: bool = False) -> str:
    """The table that --train reads. Excel takes it for UTF-8 only with a byte order mark."""
    text = "".join(
        "".join(csv_row(name, event, live) for event in in_order(events))
        or csv_row(name, None, live)
        for name, events in videos
    )
    return "\ufeff" * (not text.isascii()) + csv_header(live) + text


def to_json(predictions: Mapping[str, Sequence[Event]]) -> str:
    """The ActivityNet submission layout."""
    ordered = {video_id: in_order(events) for video_id, events in predictions.items()}
    layout = submission(ordered)
    for video_id, events in ordered.items():
        for event, fields in zip(events, layout["results"][video_id], strict=True):
            more: dict[str, Any] = {
                "phrases": list(event.phrases),
                "wall_clock": _wall_clock(event),
            }
            more["given_at"] = event.given_at
            fields.update((key, value) for key, value in more.items() if value)
    return json.dumps(layout, indent=1, ensure_ascii=False) + "\n"


def to_predictions(format: str, predictions: Mapping[str, Sequence[Event]]) -> str:
    """Many videos' events, by their ids, as json, csv, jsonl or text."""
    if format == "json":
        return to_json(predictions)
    if format == "csv":
        return to_csv(predictions.items())
    lines = []
    for video_id, events in predictions.items():
        if format == "text":
            lines += [f"{one_line(video_id)}\n", *map(text_line, events)] if events else []
        else:
            lines += [jsonl_line(video_id, event) for event in events]
    return "".join(lines)


def _cue_times(event: Event, point: str) -> str:
    start = max(0, round(event.start * 1000))
    end = max(start + 1, round(event.end * 1000))  # a cue must last
    return " --> ".join(
        f"{ms // 3_600_000:02}:{ms // 60_000 % 60:02}:{ms // 1000 % 60:02}{point}{ms % 1000:03}"
        for ms in (start, end)
    )


def _cue_text(event: Event) -> str:
    return one_line(event.sentence) or NO_TEXT  # an empty line would end the cue early


def vtt_cue(event: Event) -> str:
    return f"{_cue_times(event, '.')}\n{html.escape(_cue_text(event), quote=False)}\n\n"


def srt_cue(number: int, event: Event) -> str:
    text = _SRT_MARKUP.sub("\u2060", _cue_text(event))
    return f"{number}\n{_cue_times(event, ',')}\n{text}\n\n"


def to_vtt(events: Iterable[Event]) -> str:
    return VTT_HEADER + "".join(map(vtt_cue, in_order(events)))


def to_srt(events: Iterable[Event]) -> str:
    return "".join(srt_cue(number, event) for number, event in enumerate(in_order(events), 1))


def to_chapters(events: Iterable[Event], duration: float) -> str:
    """Lines for a YouTube description: the first at 0:00, and each lasting at least 10 s.

    Where that is more than YouTube takes, titles are cut and chapters are made longer.
    """
    ordered, shortest = in_order(events), float(MIN_CHAPTER_SECONDS)
    lines = whole = _chapter_lines(ordered, duration, shortest, None)
    while len("".join(lines).encode(errors="backslashreplace")) > MOST_DESCRIPTION_BYTES:
        lines = _chapter_lines(ordered, duration, shortest, _LONGEST_TITLE)
        shortest *= 1.1
    if lines != whole:
        log.warning(
            "YouTube takes %d bytes, so %d chapters were shortened to %d",
            *(MOST_DESCRIPTION_BYTES, len(whole), len(lines)),
        )
    if len(lines) < MIN_CHAPTERS:
        log.warning("YouTube needs %d chapters, and this video has %d", MIN_CHAPTERS, len(lines))
    return "".join(lines)


def _chapter_lines(
    events: Sequence[Event], duration: float, shortest: float, longest_title: int | None
) -> list[str]:
    """An event that starts too soon for a chapter of its own joins the one before, which is named
    after its longest event."""
    chapters = [(0, Event(0, 0, "Start"))]
    for event in events:
        start, (opened, named_after) = int(event.start), chapters[-1]
        if min(start - opened, duration - start) >= shortest:
            chapters.append((start, event))
        elif event.end - event.start > named_after.end - named_after.start:
            chapters[-1] = (opened, event)
    lines, previous = [], None
    for start, event in chapters:
        title = one_line(event.sentence).translate(_ANGLES) or "Untitled"
        if longest_title and len(title) > longest_title:
            title = title[: longest_title - 1] + "\u2026"
        if title != previous:
            lines.append(f"{clock(start)} {title}\n")
        previous = title
    return lines
