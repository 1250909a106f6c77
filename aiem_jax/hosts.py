"""What the processes of one run say to each other, outside the compiled step.

Messages go through JAX's coordination service, not through device collectives, whose time-outs are
far shorter than one host's share of a preparation can take.
"""

import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import jax

from aiem_jax.errors import AiemError

T = TypeVar("T")

PATIENCE_MS = 14 * 24 * 3600 * 1000  # a dead host is found by its heartbeat, not by this
_rounds = itertools.count()


def client() -> Any:
    from orbax.checkpoint import multihost

    return multihost.get_jax_distributed_client()


def is_first() -> bool:
    return jax.process_index() == 0


def share(items: Sequence[T]) -> Sequence[T]:
    """This host's part. Every item is in exactly one host's."""
    return items[jax.process_index() :: jax.process_count()]


def gather(value: Any) -> list[Any]:
    """Every host's JSON-like value, in host order. All hosts must call it."""
    if jax.process_count() == 1:
        return [value]
    key = f"aiem/gather/{next(_rounds)}"
    client().key_value_set(f"{key}/{jax.process_index()}", json.dumps(value))
    return [
        json.loads(client().blocking_key_value_get(f"{key}/{host}", PATIENCE_MS))
        for host in range(jax.process_count())
    ]


def merge(mine: Mapping[str, Any]) -> dict[str, Any]:
    """The union of every host's mapping, sorted by key."""
    return dict(sorted(item for part in gather(mine) for item in part.items()))


def on_first(work: Callable[[], object]) -> None:
    """The first host works while the others wait. If it fails, all of them do."""
    problem = None
    try:
        if is_first():
            work()
    except (AiemError, OSError) as error:
        problem = str(error)
    if problem := gather(problem)[0]:
        raise AiemError(problem)
