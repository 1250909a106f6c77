"""Action segmentation's groundTruth files, which have a line with a label for each frame.

GTEA, 50 Salads and Breakfast have this layout. Give the `groundTruth` folder, or a split's
`.bundle` file. Each line labels a frame, and the labels `background` and `SIL` mean no event.
"""

import itertools
import re

from aiem_jax.annotations.context import Context
from aiem_jax.annotations.lines import numbered
from aiem_jax.annotations.records import Contents, Entry, contents, divided
from aiem_jax.events import Event

FOLDER = "groundTruth"
_NO_ACTION = ("background", "SIL")  # in GTEA and 50 Salads' scoring, and in Breakfast
_LABEL = re.compile(r"[^\t,;|{<]{1,100}(?<![.?!])")  # no row of a table, and no sentence
_SLACK = 0.02  # the share by which the labels may be longer or shorter than their video


def read_frame_labels(text: str, context: Context) -> Contents | None:
    """None for any other text."""
    events, count = [], 0
    for label, run in itertools.groupby(line for _, line in numbered(text)):
        if not _LABEL.fullmatch(label):
            return None
        events.append(Event(count, count := count + sum(1 for _ in run), label))
    repeats = count - len(events)
    if not repeats or (2 * repeats < count and f"{FOLDER}/" not in context.name):
        return None
    rate = context.fps or _rate_from_video(count, context)
    actions = divided((event for event in events if event.sentence not in _NO_ACTION), rate)
    entry = Entry(context.own_id, actions, count / rate)
    return contents("a label for each frame", context.name, [entry])


def _rate_from_video(count: int, context: Context) -> float:
    """The labels cover the video, at every frame or at every nth."""
    facts = context.videos.facts(context.own_id)
    if not facts or not facts.fps:
        raise context.no_rate("has a label for each frame")
    frames = facts.fps * facts.duration
    step = max(1, round(frames / count))
    if abs(frames / step - count) > max(2, _SLACK * count):
        cause = f"has {count:,} labels for a video of {frames:,.0f} frames"
        raise context.no_rate(cause, videos_help=False)
    return facts.fps / step
