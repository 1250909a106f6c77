"""Starts JAX for a command: its compile cache, and the other processes of a run."""

import ctypes
import importlib.util
import logging
import os
import platform
import re
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

import jax

from aiem_jax.errors import AiemError, Stopped
from aiem_jax.platform import files, hosts, slurm

HEARTBEAT_TIMEOUT_SECONDS = 60
WATCH_SECONDS = 1.0  # how often a process looks whether another has failed
FAREWELL_SECONDS = 5.0  # the longest that the coordinator waits for the others to leave
M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8  # from malloc.h
log = logging.getLogger("aiem_jax")
_leaving = threading.Lock()


def use_compile_cache() -> None:
    """Keeps compiled programs between runs, unless JAX has been told where to."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", os.fspath(files.cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _keep_compile_cache_only_if_shared() -> None:
    """Only the first host writes it. GPU hosts tune a program together as they compile it, so
    those that do not find it in their own cache would wait a day for the one that did.

    On CPUs only the first host ever finds a program there. It would then start the step early, and
    give the others up for dead after 30 s.
    """
    folder = jax.config.values["jax_compilation_cache_dir"]
    used = folder and jax.config.values["jax_enable_compilation_cache"]
    on_cpus = jax.default_backend() == "cpu" and jax.process_count() > 1
    if on_cpus or hosts.apart(files.absolute(folder) if used else None):
        jax.config.update("jax_enable_compilation_cache", False)
        jax.config.update("jax_compilation_cache_dir", None)
        if used and not on_cpus:
            log.info(
                "Compiled programs are not kept, since the hosts do not share %s. "
                "JAX_COMPILATION_CACHE_DIR can name a folder or bucket that they do",
                folder,
            )


def keep_freed_memory() -> None:
    """Makes glibc reuse the scratch memory of one step on a CPU for the next.

    By default it goes back to the system each time, and faulting it in again takes a third of a
    small model's step. This must come before JAX starts its threads.
    """
    if importlib.util.find_spec("jax_plugins") or importlib.util.find_spec("libtpu"):
        return  # the scratch memory is on the accelerator, and many threads would share one heap
    if platform.libc_ver()[0] == "glibc":
        for option, value in (M_ARENA_MAX, 1), (M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, -1):
            ctypes.CDLL(None).mallopt(option, value)


@contextmanager
def joined(
    coordinator: str | None,
    processes: int | None,
    process_id: int | None,
    keeps_memory: bool = True,
) -> Iterator[None]:
    """Joins the other processes, if there are any. Nothing is detected or contacted unless asked.

    `coordinator` is the first process's HOST:PORT, or "auto" on Cloud TPU and under Slurm. A stream
    that runs for days should not `keep_freed_memory`, and sets `keeps_memory` to false.
    """
    use_compile_cache()
    if keeps_memory:
        keep_freed_memory()
    logging.getLogger("absl").addFilter(_without_traceback)
    _check(coordinator, processes, process_id)
    if coordinator is None:
        yield
        return
    _initialize(coordinator, processes, process_id)
    _keep_stdout_for_results()
    if not hosts.is_first():
        log.setLevel(logging.ERROR)
    done = threading.Event()
    watcher = threading.Thread(target=_watch, args=(done,), daemon=True)
    watcher.start()
    try:
        _keep_compile_cache_only_if_shared()
        try:
            yield
        except Stopped:
            hosts.gather(None)
            raise
        hosts.gather(None)  # so that no process reports success while another can still fail
    except (Exception, KeyboardInterrupt) as error:
        _leave(_describe(error))
    finally:
        done.set()
        watcher.join()


def _without_traceback(record: logging.LogRecord) -> bool:
    """Orbax logs a failed save from each of its threads, and then raises it. Its words stay."""
    record.exc_info = None
    return True


def _check(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    explicit = coordinator not in (None, "auto")
    if (processes is not None, process_id is not None) != (explicit, explicit):
        raise AiemError("--coordinator HOST:PORT, --processes and --process-id go together")
    if coordinator is None or processes is None or process_id is None:
        return
    if not re.fullmatch(r".+:\d{1,5}", coordinator):
        raise AiemError(f"--coordinator is {coordinator}: it must be auto or HOST:PORT")
    if not 0 <= process_id < processes:
        raise AiemError(f"--process-id is {process_id}: it must be from 0 to --processes minus 1")


def _initialize(coordinator: str, processes: int | None, process_id: int | None) -> None:
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    address = None if coordinator == "auto" else coordinator
    try:
        jax.distributed.initialize(
            address,
            processes,
            process_id,
            local_device_ids=None if address else slurm.local_device_ids(os.environ),
            cluster_detection_method="deactivate" if address else None,
            coordinator_bind_address=address,
            heartbeat_timeout_seconds=HEARTBEAT_TIMEOUT_SECONDS,
        )
    except (ValueError, RuntimeError) as error:
        hint = "" if address else " (auto works on Cloud TPU and under srun; else give HOST:PORT)"
        raise AiemError(f"cannot join the other processes: {error}{hint}") from None


def _keep_stdout_for_results() -> None:
    """Gloo greets its peers on stdout, and NCCL logs there if asked to."""
    sys.stdout.flush()
    results = open(os.dup(1), "w", buffering=1, encoding=sys.stdout.encoding)  # noqa: SIM115
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    if jax.default_backend() != "cpu":
        os.dup2(2, 1)
    sys.stdout = results


def _watch(done: threading.Event) -> None:
    """The main thread may be stuck in a collective with the process that failed."""
    with suppress(jax.errors.JaxRuntimeError):  # the coordinator is gone, and JAX will say so
        while not done.wait(WATCH_SECONDS):
            if failures := hosts.notes("failed"):
                _leave(failures[0])


def _describe(error: BaseException) -> str:
    cause = "interrupted" if isinstance(error, KeyboardInterrupt) else str(error)
    if isinstance(error, jax.errors.JaxRuntimeError):
        cause = cause.partition("\n")[0]
        if re.search("Gloo|NCCL|UNAVAILABLE", cause):
            cause = f"lost contact with another process, which has probably died ({cause[:200]})"
    elif not isinstance(error, AiemError | OSError | KeyboardInterrupt):
        traceback.print_exception(error)
        cause = f"{type(error).__name__}: {cause}"
    return f"process {jax.process_index()}: {cause}"


def _leave(failure: str) -> NoReturn:
    """Ends every process with the first failure. A normal exit would wait for the others."""
    _leaving.acquire()  # never released: the main thread and the watcher may both come here
    with suppress(jax.errors.JaxRuntimeError):
        if earlier := hosts.notes("failed"):
            failure = earlier[0]
        else:
            hosts.post("failed", failure)
    with suppress(OSError, jax.errors.JaxRuntimeError):
        print(f"aiem: error: {failure}", file=sys.stderr, flush=True)
        hosts.post("left")
        if hosts.is_first():  # JAX aborts those that outlive the coordinator
            deadline = time.monotonic() + FAREWELL_SECONDS
            while len(hosts.notes("left")) < jax.process_count() and time.monotonic() < deadline:
                time.sleep(0.1)
            time.sleep(0.5)
    os._exit(1)
