"""One self-contained HTML page: the player, a timeline, and the events beside their references."""

import base64
import html
import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from importlib import resources
from pathlib import Path
from string import Template

from PIL import Image

from aiem_jax.events import Event, spans_of, tiou
from aiem_jax.media.video import Video
from aiem_jax.render.formats import clock, in_order, one_line

_THUMBNAIL = (256, 192)  # at most; shown at half that, for dense screens
_PHRASES_SHOWN = 5
_LEAST_TIOU = 0.1  # below this a reference only grazes an event, and counts as missed
_COLOURS = 6  # page.css has one class for each
_TICK_SECONDS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)
_MOST_TICKS = 10


def page_parts(
    title: str,
    webm: Path,
    duration: float,
    events: Sequence[Event],
    references: Sequence[Sequence[Event]] = (),
) -> Iterator[str]:
    """The page in pieces, so that the video is never in memory. `references` has one list of
    events for each annotator."""
    events, duration = in_order(events), max(duration, 1e-3)
    tracks = [_track("Captions", events, duration, coloured=True)]
    for number, annotated in enumerate(references, 1):
        label = f"Reference {number}" if len(references) > 1 else "Reference"
        tracks.append(_track(label, in_order(annotated), duration, coloured=False))
    pooled = [event for annotated in references for event in annotated]
    facts = [clock(duration), _count(len(events), "event")]
    if references:
        facts.append(_count(len(pooled), "reference"))
    fields = {
        "title": _text(title),
        "facts": " · ".join(facts),
        "duration": f"{duration:.3f}",
        "ticks": _ticks(duration),
        "tracks": "\n".join(tracks),
        "cards": _cards(events, pooled, webm, duration) or '<li class="none">No events found.</li>',
        "style": _resource("page.css"),
        "script": _resource("page.js"),
    }
    before, after = _resource("page.html").split("$video")
    yield Template(before).substitute(fields)
    with webm.open("rb") as file:
        while block := file.read(3 << 18):  # a multiple of 3 needs no padding
            yield base64.b64encode(block).decode()
    yield Template(after).substitute(fields)


def _resource(name: str) -> str:
    return resources.files("aiem_jax.render").joinpath(name).read_text("utf-8")


def _text(text: str) -> str:
    return html.escape(one_line(text))


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)


def _span(event: Event) -> str:
    return f"{clock(event.start, True)} &ndash; {clock(event.end, True)}"


def _times(event: Event) -> str:
    return f'data-start="{event.start:.3f}" data-end="{event.end:.3f}"'


def _ticks(duration: float) -> str:
    whole_hours = 3600 * (1 + duration // (3600 * _MOST_TICKS))
    step = next((step for step in _TICK_SECONDS if duration / step <= _MOST_TICKS), whole_hours)
    return "".join(
        f'<span style="left:{index * step / duration:.3%}">{clock(index * step, step < 1)}</span>'
        for index in range(int(0.96 * duration / step) + 1)
    )


def _track(label: str, events: Sequence[Event], duration: float, coloured: bool) -> str:
    """A labelled row of bars, with another lane wherever events overlap."""
    free_from = [0.0]
    bars = []
    for index, event in enumerate(events):
        start, end = (min(max(time, 0), duration) for time in (event.start, event.end))
        lane = next((n for n, time in enumerate(free_from) if time <= start + 1e-3), len(free_from))
        free_from[lane : lane + 1] = [end]
        kind = f"colour-{index % _COLOURS}" if coloured else "reference"
        place = f"left:{start / duration:.3%};width:{(end - start) / duration:.3%};--lane:{lane}"
        bars.append(
            f'<div class="bar {kind}" {_times(event)} style="{place}" '
            f'title="{_span(event)}: {_text(event.sentence)}">'
            f"<span>{_text(event.sentence)}</span></div>"
        )
    return (
        f'<div class="track" style="--lanes:{len(free_from)}"><h2>{label}</h2>{"".join(bars)}</div>'
    )


def _cards(
    events: Sequence[Event], references: Sequence[Event], webm: Path, duration: float
) -> str:
    """Each reference goes with the event that overlaps it most, or else on a card of its own."""
    spans = spans_of(events)
    beside: dict[int, list[str]] = defaultdict(list)
    missed = []
    for reference in in_order(references):
        overlaps = tiou(spans_of([reference]), spans)[0]
        if overlaps.max(initial=0) >= _LEAST_TIOU:
            beside[int(overlaps.argmax())].append(_reference(reference, float(overlaps.max())))
        else:
            missed.append(reference)
    thumbnails = _thumbnails(webm, [*events, *missed], duration)
    cards = [
        (event, f"event colour-{index % _COLOURS}", _caption(event) + "".join(beside[index]))
        for index, event in enumerate(events)
    ] + [(event, "missed", _reference(event, 0)) for event in missed]
    return "\n".join(
        f'<li class="card {kind}" {_times(event)} tabindex="0" role="button">'
        f'<img alt="" src="data:image/jpeg;base64,{thumbnails[event]}"><div>{body}</div></li>'
        for event, kind, body in sorted(cards, key=lambda card: card[0].start)
    )


def _caption(event: Event) -> str:
    phrases = "".join(f"<li>{_text(phrase)}</li>" for phrase in event.phrases[:_PHRASES_SHOWN])
    return (
        f'<p class="when">{_span(event)}<span>score {event.score:.2f}</span></p>'
        f'<p class="sentence">{_text(event.sentence)}</p>'
        + (f'<ul class="phrases" aria-label="Retrieved phrases">{phrases}</ul>' if phrases else "")
    )


def _reference(event: Event, overlap: float) -> str:
    note = f"tIoU {overlap:.2f}" if overlap else "missed"
    return (
        f'<div class="beside"><p class="when">Reference {_span(event)}<span>{note}</span></p>'
        f"<p>{_text(event.sentence)}</p></div>"
    )


def _thumbnails(webm: Path, events: Sequence[Event], duration: float) -> dict[Event, str]:
    """The middle of each event, as base64 JPEG. A middle past the end gets the last picture."""
    middles = {event: min((event.start + event.end) / 2, duration - 0.1) for event in events}
    times = sorted({0.0, *middles.values()})
    encoded, latest = {}, ""
    with Video(webm) as video:
        pictures = video.frames(times, None)
        for time in times:
            if (picture := next(pictures, None)) is not None:
                image, jpeg = Image.fromarray(picture), io.BytesIO()
                image.thumbnail(_THUMBNAIL)
                image.save(jpeg, "JPEG", quality=75)
                latest = base64.b64encode(jpeg.getvalue()).decode()
            encoded[time] = latest
    return {event: encoded[middle] for event, middle in middles.items()}
