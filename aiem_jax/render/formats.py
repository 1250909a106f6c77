"""Events as text: JSON, JSON Lines, CSV, WebVTT, SRT, YouTube chapters, and plain lines."""

import csv
import html
import io
import json
import logging
import re
from collections.abc import Iterable, Mapping, Sequence

from aiem_jax.annotations.spreadsheet import NO_TEXT
from aiem_jax.annotations.tables import as_text_cell
from aiem_jax.events import Event
from aiem_jax.metrics.submission import submission

log = logging.getLogger(__name__)

CSV_HEADER = "video,start,end,sentence\n"
VTT_HEADER = "WEBVTT\n\n"
MIN_CHAPTER_SECONDS, MIN_CHAPTERS = 10, 3  # YouTube ignores a list that breaks either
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


def text_line(event: Event) -> str:
    span = f"{clock(event.start, True):>7} - {clock(event.end, True):>7}"
    return f"{span}  {one_line(event.sentence)}\n"


def jsonl_line(video_id: str, event: Event) -> str:
    fields = {
        "video": video_id,
        "start": round(float(event.start), 3),
        "end": round(float(event.end), 3),
        "sentence": event.sentence,
        "score": round(float(event.score), 4),
        "phrases": list(event.phrases),
    }
    return json.dumps(fields) + "\n"


def csv_row(name: str, event: Event | None) -> str:
    """`name` keeps its extension, or a spreadsheet would turn the id 007 into the number 7."""
    start = end = sentence = ""  # a row with only a name says that nothing happens in the video
    if event:
        start, end = (f"{time:.3f}".rstrip("0").rstrip(".") for time in (event.start, event.end))
        sentence = as_text_cell(one_line(event.sentence)) or NO_TEXT
    row = io.StringIO()
    # Where the locale's separator is not the comma, bare text could split into a formula.
    quoted = re.search(r"[;\t\r]", name + sentence)
    writer = csv.writer(
        row, quoting=csv.QUOTE_ALL if quoted else csv.QUOTE_MINIMAL, lineterminator="\n"
    )
    writer.writerow([as_text_cell(name), start, end, sentence])
    return row.getvalue()


def to_csv(videos: Iterable[tuple[str, Iterable[Event]]]) -> str:
    """The table that --train reads. Excel takes it for UTF-8 only with a byte order mark."""
    text = "".join(
        "".join(csv_row(name, event) for event in in_order(events)) or csv_row(name, None)
        for name, events in videos
    )
    return "\ufeff" * (not text.isascii()) + CSV_HEADER + text


def to_json(predictions: Mapping[str, Sequence[Event]]) -> str:
    """The ActivityNet submission layout."""
    ordered = {video_id: in_order(events) for video_id, events in predictions.items()}
    return json.dumps(submission(ordered), indent=1, ensure_ascii=False) + "\n"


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

    An event that starts too soon for a chapter of its own joins the one before, which is named
    after its longest event.
    """
    chapters = [(0, Event(0, 0, "Start"))]
    for event in in_order(events):
        start, (opened, named_after) = int(event.start), chapters[-1]
        if min(start - opened, duration - start) >= MIN_CHAPTER_SECONDS:
            chapters.append((start, event))
        elif event.end - event.start > named_after.end - named_after.start:
            chapters[-1] = (opened, event)
    lines, previous = [], None
    for start, event in chapters:
        title = one_line(event.sentence) or "Untitled"
        if title != previous:
            lines.append(f"{clock(start)} {title}\n")
        previous = title
    if len(lines) < MIN_CHAPTERS:
        log.warning("YouTube needs %d chapters, and this video has %d", MIN_CHAPTERS, len(lines))
    return "".join(lines)
