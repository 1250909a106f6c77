"""Waiting on a live source: stalls, Ctrl-C, and falling behind."""

import io
import logging
import os
import queue
import select
import stat
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from typing import Any, BinaryIO, TypeVar

from aiem_jax.errors import AiemError

log = logging.getLogger(__name__)
T = TypeVar("T")

LAG_WORTH_SAYING = 10.0  # seconds; more than a segment's work or a first compilation takes
SECONDS_BETWEEN_WARNINGS = 30.0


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
            raise StalledError(f"{self.name} stalled: no video came for {self.timeout:g} s")
        self.waited += time.monotonic() - began
        return result.result()

    def each(self, items: Iterator[T]) -> Iterator[T]:
        """The items, none of them fetched before it is asked for."""
        ended: Any = object()
        while (item := self.call(lambda: next(items, ended))) is not ended:
            yield item

    def finish(self, clean_up: Callable[[], None]) -> None:
        """Cleans up once the call in progress, if any, returns. Does not wait long for that."""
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
