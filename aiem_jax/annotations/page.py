"""The captions on a page that `aiem caption` wrote."""

import html
import posixpath
import re

from aiem_jax.annotations.records import Contents, Entry, by_file_name
from aiem_jax.events import Event

_TITLE = re.compile(r'<h1>([^<]*)</h1>\s*<p>[^<]*</p>\s*<p class="maker">captioned by aiem-jax<')
_BAR = re.compile(
    r'<div class="bar colour-\d+" data-start="(-?\d+\.\d+)" data-end="(-?\d+\.\d+)"[^<>]*>'
    r"<span>([^<]*)</span>"
)


def read_page(text: str, name: str, own_id: str) -> Contents | None:
    """None for any other text. The page's title names its video, and `own_id` its folders."""
    if not text.startswith("<!doctype html>") or not (title := _TITLE.search(text)):
        return None
    events = [Event(float(m[1]), float(m[2]), html.unescape(m[3])) for m in _BAR.finditer(text)]
    video = posixpath.join(posixpath.dirname(own_id), html.unescape(title[1]))
    return by_file_name("aiem's page", name, [Entry(video, events)])
