"""A Java process that answers lines with lines, and fails rather than hangs."""

import os
import selectors
import shutil
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Iterable, Sequence
from typing import IO

from aiem_jax.errors import AiemError

HOW_TO_INSTALL = (
    "install Java 8 or later (`apt install default-jre-headless`, `brew install openjdk` or "
    "`conda install -c conda-forge openjdk`) so that `java` is on PATH"
)
MOST_SILENT_SECONDS = 300.0

_OPTIONS = (
    *("-Duser.language=en", "-Duser.country=US"),  # or it cannot read its own decimal points
    "-Dfile.encoding=UTF-8",
    *("-Xms32m", "-Xmx2g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"),
    *("-XX:+IgnoreUnrecognizedVMOptions", "-Xlog:disable"),  # its warnings go to stdout
)
_OVERRIDES = ("_JAVA_OPTIONS", "JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS")


def has_java() -> bool:
    java = shutil.which("java")
    if java and sys.platform == "darwin":  # macOS has a stub that only says Java is missing
        return subprocess.run([java, "-version"], capture_output=True).returncode == 0
    return java is not None


class JavaProcess:
    """Runs `java ARGUMENTS`. `name` stands for it in messages."""

    def __init__(self, name: str, arguments: Sequence[str]) -> None:
        self._name = name
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the process)
        # In its own session, a Ctrl-C or SIGTERM for our process group passes it by, so a trainer
        # can finish validating and save. It ends with us all the same, when its input closes.
        self.process = subprocess.Popen(
            ["java", *_OPTIONS, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            bufsize=0,
            env={key: value for key, value in os.environ.items() if key not in _OVERRIDES},
            start_new_session=True,
        )
        self.close = weakref.finalize(self, _end, self.process, self._errors)

    def ask(self, requests: Iterable[str], answers: int) -> list[str]:
        """Sends lines and reads `answers` lines, both at once so that neither pipe fills."""
        assert self.process.stdin and self.process.stdout
        sink, source = self.process.stdin.fileno(), self.process.stdout.fileno()
        os.set_blocking(sink, False)
        waiting, unsent, received = iter(requests), bytearray(), bytearray()
        with selectors.DefaultSelector() as selector:
            selector.register(sink, selectors.EVENT_WRITE)
            selector.register(source, selectors.EVENT_READ)
            while answers > 0:
                ready = [key.fd for key, _ in selector.select(MOST_SILENT_SECONDS)]
                if not ready:
                    raise self.failure(f"gave no answer for {MOST_SILENT_SECONDS:g} s")
                if source in ready:
                    if not (block := os.read(source, 1 << 16)):
                        raise self.failure("died")
                    received += block
                    answers -= block.count(b"\n")
                if sink not in ready:
                    continue
                while len(unsent) < 1 << 15 and (request := next(waiting, None)) is not None:
                    unsent += f"{request}\n".encode()
                if not unsent:
                    selector.unregister(sink)
                try:
                    del unsent[: os.write(sink, unsent)]
                except BrokenPipeError:
                    raise self.failure("died") from None
        return received.decode(errors="replace").splitlines()

    def failure(self, what: str) -> AiemError:
        self._errors.seek(0)
        said = self._errors.read(2000).decode(errors="replace").strip().partition("\n")[0]
        self.close()
        return AiemError(f"{self._name}'s Java process {what}" + (f": {said}" if said else ""))


def _end(process: subprocess.Popen[bytes], errors: IO[bytes]) -> None:
    with process, errors:
        process.kill()
