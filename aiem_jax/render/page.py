"""One self-contained HTML page, on which a video's events are watched and corrected.

This module gives the page its data. The scripts in `editor/` draw and edit it.
"""

import base64
import html
import io
import json
from collections.abc import Iterator, Sequence
from importlib import resources
from pathlib import Path
from string import Template
from typing import Any

from PIL import Image

from aiem_jax.events import Event
from aiem_jax.media.video import Video
from aiem_jax.platform import files
from aiem_jax.render.formats import in_order, one_line

Draft = dict[str, Any]  # one video, as editor/labelling.js describes it

_THUMBNAIL = (256, 192)  # at most; shown at half that, for dense screens
_PHRASES_SHOWN = 5
_SCRIPTS = "basics edits labelling labels table media editor timeline cards videos commands main"


def page_parts(
    title: str,
    webm: Path | None,
    duration: float,
    events: Sequence[Event],
    references: Sequence[Sequence[Event]] = (),
) -> Iterator[str]:
    """The page in pieces, so that the video is never in memory. `references` has one list of
    events for each annotator. A live source has no `webm` until it ends."""
    draft = {
        "title": one_line(title),
        "duration": round(max(float(duration), 1e-3), 3),
        "events": [_caption(event) for event in in_order(events)],
        "references": [[_span(event) for event in in_order(own)] for own in references],
        "group": "",
    }
    pooled = [*events, *(event for own in references for event in own)]
    before, after = around_video(title, data_line("draft", named(draft, title)))
    yield before
    yield json.dumps(_thumbnails(webm, pooled, duration) if webm else []) + "\n"
    if webm:
        with webm.open("rb") as file:
            while block := file.read(3 << 18):  # a multiple of 3 needs no padding
                yield base64.b64encode(block).decode()
    yield after


def named(draft: Draft, name: str) -> Draft:
    """With the name that a table gives its video, and a key that tells it from other drafts."""
    return draft | {"name": name, "key": files.digest(name, draft["duration"], draft["events"])}


def data_line(kind: str, data: Draft | list[Draft]) -> str:
    text = json.dumps(data).replace("<", "\\u003c")  # so that no sentence can end the element
    return f'<script type="application/json" id="{kind}">{text}</script>'


def around_video(title: str, data: str) -> tuple[str, str]:
    """The text before and after a page's thumbnails and video. An index has neither."""
    fields = {
        "title": html.escape(one_line(title)),
        "data": data,
        "style": _resource("page.css"),
        "script": "\n".join(_resource(f"{name}.js") for name in _SCRIPTS.split()),
    }
    before, after = _resource("page.html").split("$media")
    return Template(before).substitute(fields), Template(after).substitute(fields)


def _resource(name: str) -> str:
    return resources.files("aiem_jax.render.editor").joinpath(name).read_text("utf-8")


def _span(event: Event) -> dict[str, Any]:
    start, end = round(float(event.start), 3), round(float(event.end), 3)
    return {"start": start, "end": end, "sentence": one_line(event.sentence)}


def _caption(event: Event) -> dict[str, Any]:
    phrases = [one_line(phrase) for phrase in event.phrases[:_PHRASES_SHOWN]]
    return _span(event) | {"score": round(float(event.score), 4), "phrases": phrases}


def _thumbnails(webm: Path, events: Sequence[Event], duration: float) -> list[dict[str, Any]]:
    """The time of each event's middle, and the picture there as a data URL."""
    middles = {min(float(event.start + event.end) / 2, duration - 0.1) for event in events}
    times = sorted({max(0.0, middle) for middle in middles})
    found = []
    with Video(webm) as video:
        for time, picture in zip(times, video.frames(times, None), strict=False):
            image, jpeg = Image.fromarray(picture), io.BytesIO()
            image.thumbnail(_THUMBNAIL)
            image.save(jpeg, "JPEG", quality=75)
            encoded = base64.b64encode(jpeg.getvalue()).decode()
            found.append({"time": time, "url": f"data:image/jpeg;base64,{encoded}"})
    return found
