"""Starts JAX for a command: its compile cache, and the other processes of a run."""

import logging
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import jax

from aiem_jax import files, hosts
from aiem_jax.errors import AiemError

HEARTBEAT_TIMEOUT_SECONDS = 60
log = logging.getLogger("aiem_jax")


def use_compile_cache() -> None:
    """Keeps compiled programs between runs, unless JAX has been told where to."""
    if jax.config.jax_compilation_cache_dir is None:
        jax.config.update("jax_compilation_cache_dir", os.fspath(files.cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.5)


@contextmanager
def joined(
    coordinator: str | None, processes: int | None, process_id: int | None
) -> Iterator[None]:
    """Joins the other processes, if there are any. Nothing is detected or contacted unless asked.

    `coordinator` is the first process's HOST:PORT, or "auto" on Cloud TPU and under Slurm.
    """
    use_compile_cache()
    explicit = coordinator not in (None, "auto")
    if (processes is not None, process_id is not None) != (explicit, explicit):
        raise AiemError("--coordinator HOST:PORT, --processes and --process-id go together")
    if coordinator is None:
        yield
        return
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    try:
        jax.distributed.initialize(
            coordinator if explicit else None,
            processes,
            process_id,
            cluster_detection_method="deactivate" if explicit else None,
            coordinator_bind_address=coordinator if explicit else None,
            heartbeat_timeout_seconds=HEARTBEAT_TIMEOUT_SECONDS,
        )
    except (ValueError, RuntimeError) as error:
        raise AiemError(f"cannot join the other processes: {error}") from None
    if not hosts.is_first():
        log.setLevel(logging.ERROR)
    try:
        yield
    except Exception as error:
        # A normal exit would wait for the others, which may be waiting for this one.
        if not isinstance(error, AiemError | OSError | jax.errors.JaxRuntimeError):
            traceback.print_exc()
        print(f"aiem: error: process {jax.process_index()}: {error}", file=sys.stderr, flush=True)
        os._exit(1)
