"""A log file, on a disk or in a bucket."""

import os
import time

from etils import epath

from aiem_jax.errors import AiemError
from aiem_jax.platform import files

UPLOAD_SECONDS = 60.0


class GrowingFile:
    """An object in a bucket cannot be appended to, so there it is uploaded again now and then."""

    def __init__(self, path: epath.Path, content: bytes = b"") -> None:
        self.path, self.changed, self.flushed_at = path, False, time.monotonic()
        self.content = bytearray(content) if files.is_remote(path) else None

    def write(self, data: bytes) -> None:
        self.changed = True
        if self.content is not None:
            self.content += data
            if time.monotonic() - self.flushed_at > UPLOAD_SECONDS:
                self.flush()
            return
        try:
            with open(self.path, "ab") as file:
                file.write(data)
        except OSError as error:
            raise AiemError(f"cannot write {self.path}: {error.strerror}") from None

    def flush(self) -> None:
        """After this, what was written outlives the machine."""
        if self.changed and self.content is not None:
            self.path.write_bytes(bytes(self.content))
        elif self.changed:
            with open(self.path, "ab") as file:
                os.fsync(file.fileno())
        self.changed, self.flushed_at = False, time.monotonic()
