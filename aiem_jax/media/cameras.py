"""Follows a camera across dropped connections, and tells it from a recording that has ended.

Each connection is captioned as a video of its own. So the events before a drop come out at once,
nothing is said about the gap, and nothing is kept from one connection to the next. A new connection
is tried at least every 5 s.

A URL is a recording, which ends and is not reconnected, in these cases:

- It states its size or duration.
- Its first connection closes after the video came at over twice its playing speed. Under a minute
  of video could be a camera's buffer, so the server is then asked four more times.
- An HTTP server sends the same video again. What was already captioned is passed over.

An event's `wall_clock` is the time at which its start reached this machine. It is right to within
half a second, unless captioning is more than 32 MB of video behind.
"""

import dataclasses
import itertools
import logging
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from typing import Protocol, Self, TypeVar

from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.media.repeats import RepeatedError
from aiem_jax.media.sources import Source, is_url
from aiem_jax.media.video import Video
from aiem_jax.media.waiting import WallClock

log = logging.getLogger(__name__)

PAUSES = (0.1, 0.5, 1, 2, 5)  # seconds before each attempt to reconnect; the last one repeats
_MOST_BUFFERED_SECONDS = 60  # a camera may send so much at once, from its buffer
_ATTEMPTS_IN_DOUBT = 4  # at a source that may have been a short recording


class Connection(Protocol):
    """An open `Video` or `Sound`. `Video` describes these."""

    source: Source
    name: str
    live: bool
    position: float
    end: float | None
    clock: WallClock
    ends_at_drop: bool
    dropped: str | None
    on_position: Callable[[float], None] | None

    @property
    def recorded(self) -> bool: ...

    def again(self) -> Self: ...

    def await_first(self) -> None: ...

    def __enter__(self) -> Self: ...

    def __exit__(self, *_: object) -> None: ...


Opened = TypeVar("Opened", bound=Connection)


def timed_events(
    video: Opened, events_of: Callable[[Opened], Iterable[Event]], reconnect: bool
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
                    given_at=None if event.given_at is None else start + event.given_at,
                    wall_clock=part.clock.at(event.start) if is_live else None,
                )


def _connections(video: Opened, reconnect: bool) -> Generator[tuple[float, Opened], None, None]:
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


def _reconnect(last: Opened, end: float, in_doubt: bool) -> Opened | None:
    """A new connection that has given a picture or sound, or None if the source was a recording."""
    said = ""
    if not in_doubt:
        said = last.dropped or f"{last.name} closed the connection"
        log.warning("%s, at %.1f s. Reconnecting until you stop it", said, end)
    pauses = itertools.chain(PAUSES, itertools.repeat(PAUSES[-1]))
    for pause in itertools.islice(pauses, _ATTEMPTS_IN_DOUBT if in_doubt else None):
        time.sleep(pause)
        try:
            with ExitStack() as opened:
                opened.enter_context(part := last.again())
                if part.recorded:  # as a broadcast becomes once it is over
                    return None
                part.await_first()
                opened.pop_all()
                return part
        except RepeatedError:
            return None
        except AiemError as error:
            if not in_doubt and str(error) != said:
                log.warning("%s", said := str(error))
    return None


def _pass_on(part: Connection, start: float, video: Connection) -> None:
    """Lets those who watch the video's progress and frames see a later connection's."""

    def on_position(seconds: float) -> None:
        video.position = start + seconds
        if video.on_position:
            video.on_position(video.position)

    part.on_position = on_position
    if isinstance(part, Video) and isinstance(video, Video) and (on_frame := video.on_frame):
        part.on_frame = lambda seconds, *frame: on_frame(start + seconds, *frame)
