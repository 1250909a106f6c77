"""Follows a camera across dropped connections, and tells it from a recording that has ended.

Each connection is captioned as a video of its own. So the events before a drop come out at once,
nothing is said about the gap, and nothing is kept from one connection to the next.
"""

import dataclasses
import itertools
import logging
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing

from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.media.repeats import RepeatedError
from aiem_jax.media.sources import is_url
from aiem_jax.media.video import Video

log = logging.getLogger(__name__)

PAUSES = (0.1, 0.5, 1, 2, 5)  # seconds before each attempt to reconnect; the last one repeats
_MOST_BUFFERED_SECONDS = 60  # a camera may send so much at once, from its buffer
_ATTEMPTS_IN_DOUBT = 4  # at a source that may have been a short recording


def timed_events(
    video: Video, events_of: Callable[[Video], Iterable[Event]], reconnect: bool
) -> Iterator[Event]:
    """A model's events on one clock, and with the wall-clock time if the source is live."""
    is_live = video.live and not video.recorded
    with closing(_connections(video, reconnect)) as connections:
        for start, part in connections:
            for event in events_of(part):
                yield dataclasses.replace(
                    event,
                    start=start + event.start,
                    end=start + event.end,
                    wall_clock=part.clock.at(event.start) if is_live else None,
                )


def _connections(video: Video, reconnect: bool) -> Generator[tuple[float, Video], None, None]:
    """Each connection, with the second at which it starts. The first is the video itself."""
    start, part = 0.0, video
    if not reconnect or not is_url(video.source) or video.recorded:
        yield start, video
        return
    while True:
        with part:
            part.ends_at_drop = True
            yield start, part
        if part.end is None:  # the model stopped reading
            return
        end = video.position = start + part.end
        video.end = None
        # A recording comes faster than it plays, but so does the buffer of a camera.
        in_doubt = part is video and not part.dropped and end > 2 * part.clock.took
        is_recording = in_doubt and end > _MOST_BUFFERED_SECONDS
        following = None if is_recording else _reconnect(part, end, in_doubt)
        if following is None:
            video.end = end
            log.info("%s was a recording, and ended at %.1f s", video.name, end)
            return
        lost, back = part.clock.latest, following.clock.latest
        start, part = end + max(0.0, back - lost), following
        dates = f"{time.ctime(lost)} to {time.ctime(back)}"
        log.warning(
            "%s is back after a gap from %.1f to %.1f s (%s)", video.name, end, start, dates
        )
        _pass_on(part, start, video)


def _reconnect(last: Video, end: float, in_doubt: bool) -> Video | None:
    """A new connection that has given a picture, or None if the source was a recording."""
    said = ""
    if not in_doubt:
        said = last.dropped or f"{last.name} closed the connection"
        log.warning("%s, at %.1f s. Reconnecting until you stop it", said, end)
    pauses = itertools.chain(PAUSES, itertools.repeat(PAUSES[-1]))
    for pause in itertools.islice(pauses, _ATTEMPTS_IN_DOUBT if in_doubt else None):
        time.sleep(pause)
        try:
            with ExitStack() as opened:
                part = opened.enter_context(
                    Video(last.source, last.timeout, last.fps, follows=last)
                )
                if part.recorded:  # as a broadcast becomes once it is over
                    return None
                part.await_picture()
                opened.pop_all()
                return part
        except RepeatedError:
            return None
        except AiemError as error:
            if not in_doubt and str(error) != said:
                log.warning("%s", said := str(error))
    return None


def _pass_on(part: Video, start: float, video: Video) -> None:
    """Lets those who watch the video's progress and frames see a later connection's."""

    def on_position(seconds: float) -> None:
        video.position = start + seconds
        if video.on_position:
            video.on_position(video.position)

    part.on_position = on_position
    if on_frame := video.on_frame:
        part.on_frame = lambda seconds, *frame: on_frame(start + seconds, *frame)
