"""Output files that grow an event at a time, while their user may open and correct them."""

import hashlib
import logging
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator

from aiem_jax.platform import files, outputs

_QUICK_SECONDS = 0.05  # a rewrite that is quicker is made after each event
_REST = 10  # a slower one waits for so many times its own duration

log = logging.getLogger(__name__)


class GrowingOutput:
    """A file that is written anew. Once someone changes it, it is theirs, and the whole output
    goes on under a new name: their editor's next save would drop whatever was added to it."""

    def __init__(self, guard: outputs.Guard, target: str, kind: str, lasting: bool) -> None:
        self._guard, self.path, self._kind, self._lasting = guard, target, kind, lasting
        self._hashed = hashlib.sha256()
        self._stamp: tuple[int, ...] | None = None  # of the file, as it was left

    def add(self, text: str, whole: Callable[[], Iterable[str]]) -> None:
        """`whole` gives all of the output so far, with this text."""
        if self._stamp is None or self._stamp != _stamp(self.path):
            return self.rewrite(whole())
        _append(self.path, content := outputs.encoded(text))
        self._stamp = _stamp(self.path)
        self._hashed.update(content)
        if not self._lasting:  # so that even a killed run can be run again
            self._guard.remember(self.path, self._kind, self._hashed.hexdigest())

    def rewrite(self, parts: Iterable[str]) -> None:
        hashed = hashlib.sha256()

        def content() -> Iterator[bytes]:  # in pieces, since a page holds a whole video
            for piece in map(outputs.encoded, parts):
                hashed.update(piece)
                yield piece

        if self._stamp is not None:
            self._guard.give_up(self.path, self._hashed.hexdigest())
        self.path = self._guard.write(self.path, self._kind, content(), self._lasting)
        self._hashed, self._stamp = hashed, _stamp(self.path)


class RewrittenLog(GrowingOutput):
    """A live log that cannot be added to, such as JSON or an object in a bucket. It is written
    whole as events come, so that a crash loses none, or of a large log only the latest."""

    _due = 0.0

    def add(self, text: str, whole: Callable[[], Iterable[str]]) -> None:
        if (began := time.monotonic()) >= self._due:
            self.rewrite(whole())
            took = time.monotonic() - began
            self._due = began + _REST * took if took > _QUICK_SECONDS else 0.0


class LiveLog:
    """A file of lines that cannot be made again. It is only ever added to, also after a restart.

    `start` is how such a log begins. A file that begins otherwise is left alone.
    """

    def __init__(
        self, guard: outputs.Guard, target: str, kind: str, header: str, start: re.Pattern[str]
    ) -> None:
        self._guard, self._target, self._kind = guard, target, kind
        self._header, self._start = header, start
        self.path = target
        self._stamp: tuple[int, ...] | None = None

    def add(self, text: str) -> None:
        if self._stamp is not None and self._stamp == _stamp(self.path):
            _append(self.path, outputs.encoded(text))
        elif text or self._stamp is None:  # at the start, or after the log was edited or rotated
            self._open(text)
        self._stamp = _stamp(self.path)

    def _open(self, text: str) -> None:
        for path in outputs.numbered(self._target, self._kind):
            if self._guard.is_free(outputs.resolved(path)):
                mark = "\ufeff" if self._header and not text.isascii() else ""  # for Excel
                content = outputs.encoded(mark + self._header + text)
                path = self._guard.write(path, self._kind, [content], lasting=True)
                break
            if (gap := self._gap_after(path)) is not None:
                _append(path, outputs.encoded(gap + text))
                break
        if path != self.path:
            log.warning("%s is kept as it is, and the log goes to %s", self.path, path)
        self.path = path

    def _gap_after(self, path: str) -> str | None:
        """What must come before the next line, or None if the file is no such log."""
        if not os.path.isfile(file := outputs.resolved(path)) or self._guard.is_input(file):
            return None
        with open(file, "rb") as opened:
            if not self._start.match(opened.read(1 << 16).decode("utf-8-sig", "replace")):
                return None
            opened.seek(-1, os.SEEK_END)
            return "" if opened.read() == b"\n" else "\n"


def _stamp(path: str) -> tuple[int, ...]:
    try:
        status = os.stat(outputs.resolved(path))
    except FileNotFoundError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _append(path: str, content: bytes) -> None:
    """All of it or none, so that a full disk leaves no half line."""
    with files.naming(path), open(outputs.resolved(path), "ab", buffering=0) as file:
        size, rest = file.tell(), memoryview(content)
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except OSError:
            file.truncate(size)
            raise
