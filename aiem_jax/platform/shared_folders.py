"""Folders that all hosts of a run use. NFS remembers "does not exist" for up to a minute."""

import os
import time
import uuid
from contextlib import suppress

from etils import epath

from aiem_jax.platform import files, hosts

NFS_SECONDS, RETRY_SECONDS = 70.0, 0.5


def make(folder: epath.Path) -> None:
    """Returns once this host sees the folder, even if another host has only just made it."""
    if files.is_remote(folder):
        return
    deadline = time.monotonic() + NFS_SECONDS
    while True:
        try:
            return folder.mkdir(parents=True, exist_ok=True)
        except (FileExistsError, FileNotFoundError):  # the server has it, and this host says not
            if folder.is_file() or time.monotonic() > deadline:
                raise
        for parent in reversed(folder.parents):  # opening a folder asks the server afresh
            with suppress(OSError):
                os.close(os.open(parent, os.O_RDONLY))
        time.sleep(RETRY_SECONDS)


def hosts_apart(folder: epath.Path | None) -> list[int]:
    """Those whose folder is not the first host's. All hosts must call it.

    The name that they look for is new, so none can remember its absence.
    """
    name = hosts.from_first(lambda: f".{uuid.uuid4().hex}.partial")
    probe = None if folder is None else folder / name
    with suppress(OSError):  # then the host does not see the probe
        if probe is not None:
            make(probe.parent)
            if hosts.is_first():
                probe.write_bytes(b"")
    hosts.gather(None)
    seen = hosts.gather(probe is not None and probe.exists())
    if probe is not None and hosts.is_first() and seen[0]:
        probe.unlink()
    return [host for host, sees in enumerate(seen) if not sees]
