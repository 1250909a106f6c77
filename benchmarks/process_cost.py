"""The time and memory that a command takes, with the processes that it starts, such as Java."""

import contextlib
import resource
import subprocess
import threading
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import psutil

LOOK_SECONDS = 0.1


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float  # resident, at the peak


def measure(command: Sequence[Any], **options: Any) -> tuple[Cost, str]:
    """Also gives what it printed. `options` are Popen's. A failure raises CalledProcessError."""
    peak, done = 0, threading.Event()

    def watch(process: psutil.Process) -> None:
        nonlocal peak
        while not done.wait(LOOK_SECONDS):
            with contextlib.suppress(psutil.Error):  # one of them has just ended
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))

    words, pipe = list(map(str, command)), subprocess.PIPE
    started, used = time.perf_counter(), _cpu_seconds()
    with subprocess.Popen(words, stdout=pipe, stderr=pipe, text=True, **options) as process:
        threading.Thread(target=watch, args=(psutil.Process(process.pid),), daemon=True).start()
        output, errors = process.communicate()
    cost = Cost(time.perf_counter() - started, _cpu_seconds() - used, peak / 1e6)
    done.set()
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, words, output, errors)
    return cost, output


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
