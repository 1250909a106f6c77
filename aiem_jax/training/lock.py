"""Keeps a second run out of a folder. A killed run leaves nothing to clear by hand."""

import fcntl
import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from etils import epath

from aiem_jax import files, hosts
from aiem_jax.errors import AiemError

HEARTBEAT_SECONDS = 10.0
log = logging.getLogger(__name__)


@contextmanager
def locked(workdir: epath.Path) -> Iterator[None]:
    """The first host holds the lock for all of them."""
    hold = _lease if files.is_remote(workdir) else _flock
    with ExitStack() as stack:
        hosts.on_first(lambda: stack.enter_context(hold(workdir / ".lock")))
        yield


def _in_use(path: epath.Path) -> AiemError:
    return AiemError(
        f"another run is using {path.parent}: wait for it, or choose another --workdir"
    )


@contextmanager
def _flock(path: epath.Path) -> Iterator[None]:
    """The kernel lets go of it when the process ends, however that happens."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _in_use(path) from None
        yield


@contextmanager
def _lease(path: epath.Path) -> Iterator[None]:
    """Buckets have no locks. The holder keeps rewriting an object; one that is still is free."""
    me, released = uuid.uuid4().hex, threading.Event()

    def holder() -> str:
        return path.read_text() if path.exists() else ""

    def beat() -> None:
        while not released.wait(HEARTBEAT_SECONDS):
            with suppress(OSError):  # one missed beat is allowed for
                path.write_text(f"{me} {time.time()}")

    if last := holder():
        log.info("Checking whether the last run in %s is still alive", path.parent)
        time.sleep(3 * HEARTBEAT_SECONDS)
        if holder() not in (last, ""):
            raise _in_use(path)
    path.write_text(me)
    time.sleep(HEARTBEAT_SECONDS / 5)  # of two runs that start together, the later writer wins
    if holder() != me:
        raise _in_use(path)
    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield
    finally:
        released.set()
        heart.join()
        path.unlink(missing_ok=True)
