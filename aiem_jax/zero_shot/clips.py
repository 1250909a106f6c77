"""Gathers what a writer is shown of each span: a few of its frames, and its speech."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Literal, NamedTuple

import numpy as np

from aiem_jax.events import Event
from aiem_jax.media.video import Video
from aiem_jax.speech.live import LiveSpeech
from aiem_jax.speech.words import Words
from aiem_jax.zero_shot.looks import Look
from aiem_jax.zero_shot.pace import FRAMES, Pace
from aiem_jax.zero_shot.spans import LONGEST_SCREEN, motion_and_layout, spans

SHORTEST_SHOT = 3.0  # seconds; quicker shots are worded together
LEAD = 2.0  # seconds of speech before a span, since people announce what they will do
ANIMATED = 0.03  # the share of a screen that usually moves, past which it shows an action


class Clip(NamedTuple):
    start: float
    end: float
    kind: Literal["action", "screen", "chapter"]
    pictures: Sequence[np.ndarray]  # uint8 [H, W, 3], in order
    speech: str = ""


def span_clips(
    video: Video, looks: Iterable[Look], words: Callable[[], Words]
) -> Iterator[Clip | None]:
    """None is a second of stillness. The time until the next is asked for counts as work."""
    pace = Pace()
    for span in spans(looks, motion_and_layout, SHORTEST_SHOT):
        if span is None:
            yield None
            continue
        count = pace.frames(video.position) if _is_playing(video) else FRAMES
        speech = words().between(span.start - LEAD, span.end).text
        moving = np.median([0, *(look.motion for look in span.looks)])
        with pace.working():
            if span.looks[0].screen and moving < ANIMATED:
                yield Clip(span.start, span.end, "screen", span.pictures(1), speech)
            else:
                yield Clip(span.start, span.end, "action", span.pictures(count), speech)


def once_heard(looks: Iterable[Look], live: LiveSpeech) -> Iterator[Look]:
    """Each look, once `live.words` has the words that are spoken in it."""
    timed = chain(((look, look.end) for look in looks), [(None, math.inf)])
    for look, _ in live.once_heard(timed, memory=2 * LONGEST_SCREEN):
        if look is None:  # going on would forget the last span's words
            return
        yield look


def _is_playing(video: Video) -> bool:
    """False for a file, and for a recording in a pipe, which arrives faster than it plays."""
    return video.live and not video.recorded and video.position < 2 * video.clock.took


def chapter_clips(video: Video | None, chapters: Sequence[Event], words: Words) -> Iterator[Clip]:
    """The frames are evenly spread."""
    shares = (np.arange(FRAMES) + 0.5) / FRAMES
    times = [each.start + share * (each.end - each.start) for each in chapters for share in shares]
    frames = video.frames(times, None) if video else iter(())
    for each in chapters:
        speech = words.between(each.start, each.end).text
        yield Clip(each.start, each.end, "chapter", list(islice(frames, FRAMES)), speech)
