"""What the processes of one run say to each other, outside the compiled step.

Messages go through JAX's coordination service, not through device collectives, whose time-outs are
far shorter than one host's share of a preparation can take.
"""

import itertools
import json
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import jax
from etils import epath

from aiem_jax.errors import AiemError
from aiem_jax.platform import files

T = TypeVar("T")

WAIT_MS = 1000  # signal handlers run only between one wait and the next
_rounds = itertools.count()


def client() -> Any:
    from orbax.checkpoint import multihost

    return multihost.get_jax_distributed_client()


def is_first() -> bool:
    return jax.process_index() == 0


def share(items: Sequence[T]) -> Sequence[T]:
    """This host's part. Every item is in exactly one host's."""
    return items[jax.process_index() :: jax.process_count()]


def post(topic: str, text: str = "") -> None:
    """Leaves a note from this host, which the others find with `notes` in their own time."""
    client().key_value_set(f"aiem/{topic}/{jax.process_index()}", text, allow_overwrite=True)


def notes(topic: str) -> list[str]:
    return [text for _, text in client().key_value_dir_get(f"aiem/{topic}")]


def gather(value: Any) -> list[Any]:
    """Every host's JSON-like value, in host order. All hosts must call it."""
    if jax.process_count() == 1:
        return [value]
    now = next(_rounds)
    post(f"gather/{now}", json.dumps(value))
    texts = [_wait_for(f"aiem/gather/{now}/{host}") for host in range(jax.process_count())]
    if now:  # all hosts have posted in this round, so all have read the one before
        client().key_value_delete(f"aiem/gather/{now - 1}/{jax.process_index()}")
    return [json.loads(text) for text in texts]


def _wait_for(key: str) -> str:
    """For as long as it takes. A dead host is found by its heartbeat."""
    while True:
        try:
            return client().blocking_key_value_get(key, WAIT_MS)
        except jax.errors.JaxRuntimeError as error:
            if "DEADLINE_EXCEEDED" not in str(error):
                raise


def merge(mine: Mapping[str, Any]) -> dict[str, Any]:
    """The union of every host's mapping, sorted by key."""
    return dict(sorted(item for part in gather(mine) for item in part.items()))


def on_each(work: Callable[[], object]) -> None:
    """Every host works, and then waits for the others. If one fails, all of them do."""
    problem = None
    try:
        work()
    except (AiemError, OSError) as error:
        problem = str(error)
    for message in gather(problem):
        if message is not None:
            raise AiemError(message)


def on_first(work: Callable[[], object]) -> None:
    """The first host works while the others wait."""
    on_each(work if is_first() else lambda: None)


def from_first(work: Callable[[], T]) -> T:
    """Like `on_first`, and every host gets the JSON-like result."""
    result: list[T] = []
    on_first(lambda: result.append(work()))
    return gather(result)[0][0]


def apart(folder: epath.Path | None) -> list[int]:
    """The hosts whose folder is not the first host's. All hosts must call it.

    The name that they look for is new, so none can remember its absence.
    """
    name = from_first(lambda: f".{uuid.uuid4().hex}.partial")
    probe = None if folder is None else folder / name
    with suppress(OSError):  # then the host does not see the probe
        if probe is not None:
            files.make_folder(probe.parent)
            if is_first():
                probe.write_bytes(b"")
    gather(None)
    seen = gather(probe is not None and probe.exists())
    if probe is not None and is_first() and seen[0]:
        probe.unlink()
    return [host for host, sees in enumerate(seen) if not sees]
