"""Keeps a second run out of a folder. A killed run leaves nothing to clear by hand."""

import fcntl
import logging
import os
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import jax
from etils import epath

from aiem_jax.errors import AiemError
from aiem_jax.platform import files, hosts

LOCK = ".lock"
LEASE = rb"([0-9a-f]{32}( [\d.]+)?)?"  # all that a lock ever holds: its holder, and the time
HEARTBEAT_SECONDS = 10.0
log = logging.getLogger(__name__)


@contextmanager
def locked(workdir: epath.Path) -> Iterator[None]:
    """The first host holds the lock for all of them, and clears what a killed run left."""
    with ExitStack() as stack:

        def take() -> None:
            workdir.mkdir(parents=True, exist_ok=True)
            hold = _lease if files.is_remote(workdir) else _flock
            stack.enter_context(hold(workdir / LOCK))
            files.remove_scratch(workdir)

        hosts.on_first(take)
        if jax.process_count() > 1:
            _require_shared(workdir)
        yield


def _require_shared(workdir: epath.Path) -> None:
    """On separate disks, each host would keep a different part of every checkpoint."""
    if apart := hosts.apart(workdir):
        raise AiemError(
            f"process {apart[0]} does not see the first one's --workdir: it must be a "
            "gs:// path, or on a file system that all hosts share"
        )


def _in_use(path: epath.Path) -> AiemError:
    return AiemError(
        f"another run is using {path.parent}: wait for it, or choose another --workdir"
    )


@contextmanager
def _flock(path: epath.Path) -> Iterator[None]:
    """The kernel lets go of it when the process ends, however that happens."""
    with open(path, "a") as file, ExitStack() as stack:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _in_use(path) from None
        except OSError:  # some cluster file systems are mounted without locks
            stack.enter_context(_lease(path))
        yield


@contextmanager
def _lease(path: epath.Path) -> Iterator[None]:
    """Buckets have no locks. The holder keeps rewriting an object; one that is still is free."""
    me, released = uuid.uuid4().hex, threading.Event()

    def holder() -> str:
        try:
            return path.read_text()
        except FileNotFoundError:
            return ""

    def beat() -> None:
        while not released.wait(HEARTBEAT_SECONDS):
            with suppress(Exception):  # one missed beat is allowed for; gcsfs raises many kinds
                if holder().partition(" ")[0] not in (me, ""):
                    _give_way(path)
                files.write_text(path, f"{me} {time.time()}")

    if last := holder():
        log.info("Checking whether the last run in %s is still alive", path.parent)
        time.sleep(3 * HEARTBEAT_SECONDS)
        if holder() not in (last, ""):
            raise _in_use(path)
    files.write_text(path, me)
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


def _give_way(path: epath.Path) -> None:
    """This run was silent for so long that another took over. It must write nothing more."""
    log.error("aiem: error: another run has taken over %s", path.parent)
    os._exit(1)
