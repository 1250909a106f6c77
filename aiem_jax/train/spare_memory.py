"""How much of each device's memory training leaves free, for a job to keep its inputs in."""

from collections.abc import Callable
from typing import Protocol, runtime_checkable

import jax

from aiem_jax.platform import hosts

BATCHES_AHEAD = 5  # on the device while a step runs: prefetched, or with steps that are queued
RESERVE = 0.1  # of the memory, for validation and for gaps between arrays


@runtime_checkable
class KeepsInputs(Protocol):
    """A job that is told this before it is asked for its batches."""

    spare_bytes: int


def memory_limit() -> int:
    """0 on a CPU, whose memory is the host's."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0)


def spare_bytes(compile_step: Callable[[], tuple[jax.stages.Compiled, object]]) -> int:
    """By the compiler's own count. `compile_step` also gives a batch. All hosts must call this."""
    if not (limit := min(hosts.gather(memory_limit()))):
        return 0
    step, batch = compile_step()
    if (use := step.memory_analysis()) is None:
        return 0
    held = use.argument_size_in_bytes + use.output_size_in_bytes - use.alias_size_in_bytes
    ahead = BATCHES_AHEAD * sum(a.addressable_data(0).nbytes for a in jax.tree.leaves(batch))
    spare = int(limit * (1 - RESERVE)) - held - use.temp_size_in_bytes - ahead
    return max(0, min(hosts.gather(spare)))
