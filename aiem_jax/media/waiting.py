"""Waiting on a live source: stalls, Ctrl-C, when its pictures came, and falling behind."""

import bisect
import io
import logging
import os
import queue
import select
import stat
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from datetime import datetime
from typing import Any, BinaryIO, TypeVar

import av

from aiem_jax.errors import AiemError

log = logging.getLogger(__name__)
T = TypeVar("T")

LAG_WORTH_SAYING = 10.0  # seconds; more than a segment's work or a first compilation takes
SECONDS_BETWEEN_WARNINGS = 30.0
MAX_BYTES_AHEAD = 32 << 20
_PACKET_OVERHEAD = 1024  # bytes


class StalledError(AiemError):
    """A source gave no video for longer than the timeout."""


class Watchdog:
    """Makes calls that may block for ever in a thread of its own.

    The caller only waits on a lock, which times out and which Ctrl-C interrupts. A read inside
    FFmpeg or a user's generator does neither.
    """

    def __init__(self, name: str, timeout: float) -> None:
        self.name, self.timeout = name, timeout
        self.waited = 0.0  # seconds, over all calls
        self.arrived = time.time()  # when the source gave the item that was last given out
        self._finished = threading.Event()
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]
        self._calls = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="aiem-source", daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        for function, result in iter(self._calls.get, None):
            try:
                result.set_result(function())
            except BaseException as error:
                result.set_exception(error)

    def call(self, function: Callable[[], T]) -> T:
        result: Future[T] = Future()
        began = time.monotonic()
        self._calls.put((function, result))
        if not wait([result], min(self.timeout, threading.TIMEOUT_MAX)).done:
            raise self._stalled()
        self.waited += time.monotonic() - began
        return result.result()

    def _stalled(self) -> StalledError:
        return StalledError(f"{self.name} stalled: no video came for {self.timeout:g} s")

    def each(self, items: Iterator[T]) -> Iterator[T]:
        """The items, none of them fetched before it is asked for."""
        ended: Any = object()
        while (item := self.call(lambda: next(items, ended))) is not ended:
            self.arrived = time.time()
            yield item

    def ahead(self, packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
        """The packets, fetched from now on as they come, however busy the caller is."""
        waiting: queue.SimpleQueue[tuple[float, av.Packet | Exception | None]] = queue.SimpleQueue()
        used = 0  # bytes

        def fetch() -> None:
            fetched = 0
            try:
                for packet in packets:
                    fetched += packet.size + _PACKET_OVERHEAD
                    waiting.put((time.time(), packet))
                    while fetched - used > MAX_BYTES_AHEAD and not self._finished.wait(0.02):
                        pass
                    if self._finished.is_set():
                        break
                waiting.put((time.time(), None))
            except Exception as error:
                waiting.put((time.time(), error))

        def give() -> Iterator[av.Packet]:
            nonlocal used
            while True:
                began = time.monotonic()
                try:
                    arrived, item = waiting.get(timeout=min(self.timeout, threading.TIMEOUT_MAX))
                except queue.Empty:
                    raise self._stalled() from None
                self.waited += time.monotonic() - began
                if item is None:
                    return
                if isinstance(item, Exception):
                    raise item
                self.arrived, used = arrived, used + item.size + _PACKET_OVERHEAD
                yield item

        self._calls.put((fetch, Future()))
        return give()

    def finish(self, clean_up: Callable[[], None]) -> None:
        """Cleans up once the call in progress, if any, returns. Does not wait long for that."""
        self._finished.set()
        self._calls.put((clean_up, Future()))
        self._calls.put(None)
        self._thread.join(0.5)


class Pipe:
    """An unseekable file whose reads return what has arrived, and end once it is abandoned."""

    def __init__(self, file: BinaryIO) -> None:
        self.abandoned = False
        self._file = file
        self._read = getattr(file, "read1", file.read)
        raw = getattr(file, "raw", file)
        self._polled = isinstance(raw, io.FileIO) and not stat.S_ISREG(
            os.fstat(raw.fileno()).st_mode
        )

    def read(self, size: int) -> bytes:
        # A blocked read holds the file's lock: closing it would hang, and Python's exit abort.
        while not self.abandoned:
            if not self._polled or select.select([self._file], [], [], 0.1)[0]:
                return self._read(size)
        return b""


class WallClock:
    """When each second of a live source arrived, to within `_STEP` seconds."""

    _STEP = 0.5

    def __init__(self) -> None:
        self._opened = self.latest = time.time()
        # Seconds of video, and what to add from there on. A steady source needs only one pair.
        self._offsets: deque[tuple[float, float]] = deque(maxlen=10_000)

    @property
    def took(self) -> float:
        """Seconds from opening the source to its latest frame."""
        return self.latest - self._opened

    def note(self, seconds: float, arrived: float) -> None:
        self.latest, offset = arrived, arrived - seconds
        if not self._offsets or abs(offset - self._offsets[-1][1]) > self._STEP:
            self._offsets.append((seconds, offset))

    def at(self, seconds: float) -> datetime | None:
        if not self._offsets:
            return None
        index = bisect.bisect_right(self._offsets, seconds, key=lambda pair: pair[0])
        return datetime.fromtimestamp(seconds + self._offsets[max(0, index - 1)][1]).astimezone()


class Pace:
    """Warns when a live source's video is used more slowly than it plays."""

    def __init__(self, name: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._name, self._clock = name, clock
        self._began: float | None = None
        self._least_debt = 0.0
        self._warned = -SECONDS_BETWEEN_WARNINGS

    def reached(self, seconds: float, waited: float) -> None:
        """Notes the position in the video, and the total time spent waiting for the source."""
        if self._began is None:
            self._began = self._clock() - seconds
            self._least_debt = -waited
        elapsed = self._clock() - self._began
        debt = elapsed - waited - seconds  # a slow source is not our delay
        self._least_debt = min(self._least_debt, debt)
        lag = min(debt - self._least_debt, elapsed - seconds)
        if lag > LAG_WORTH_SAYING and elapsed - self._warned >= SECONDS_BETWEEN_WARNINGS:
            self._warned = elapsed
            log.warning(
                "captioning has fallen %.0f s behind %s: use a smaller model, a faster machine "
                "or a smaller picture",
                lag,
                self._name,
            )
