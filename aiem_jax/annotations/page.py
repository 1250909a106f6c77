"""The captions on a page that `aiem caption` wrote. The browser, not the file, holds edits."""

import html
import json
import posixpath
import re
from typing import Any

from aiem_jax.annotations.records import Contents, Entry, by_file_name
from aiem_jax.errors import AiemError
from aiem_jax.events import Event

# One line of JSON: a video's `draft`, or an `index`, which is a list of drafts.
DATA = re.compile(r'<script type="application/json" id="(draft|index)">([^<]*)</script>')
_LAYOUT = "aiem's page, without the edits made in a browser"
# The pages of earlier releases hold only markup.
_TITLE = re.compile(r'<h1>([^<]*)</h1>\s*<p>[^<]*</p>\s*<p class="maker">captioned by aiem-jax<')
_BAR = re.compile(
    r'<div class="bar colour-\d+" data-start="(-?\d+\.\d+)" data-end="(-?\d+\.\d+)"[^<>]*>'
    r"<span>([^<]*)</span>"
)


def data_in(text: str, kind: str, name: str) -> Any:
    """A page's "draft" or "index", or None if the text has no such thing."""
    found = DATA.search(text) if text.startswith("<!doctype html>") else None
    if not found or found[1] != kind:
        return None
    try:
        return json.loads(found[2])
    except ValueError:
        raise AiemError(f"{name} is a damaged page: make it again") from None


def read_page(text: str, name: str, own_id: str) -> Contents | None:
    """None for any other text. The page's title names its video, and `own_id` its folders."""
    if data_in(text, "index", name):
        return by_file_name(_LAYOUT, name, [])  # it only repeats the pages beside it
    if draft := data_in(text, "draft", name):
        title = draft["title"]
        events = [Event(e["start"], e["end"], e["sentence"]) for e in draft["events"]]
    elif text.startswith("<!doctype html>") and (heading := _TITLE.search(text)):
        title = html.unescape(heading[1])
        events = [Event(float(m[1]), float(m[2]), html.unescape(m[3])) for m in _BAR.finditer(text)]
    else:
        return None
    video = posixpath.join(posixpath.dirname(own_id), title)
    return by_file_name(_LAYOUT, name, [Entry(video, events)])
