"""Turns SIGTERM or Ctrl-C on any one host into a stop that all hosts agree on."""

import signal
import threading
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from aiem_jax.errors import Stopped
from aiem_jax.nn.sharding import MESH_AXES
from aiem_jax.platform import hosts
from aiem_jax.train.mesh import place

SIGNALS = (signal.SIGTERM, signal.SIGINT)


class StopRequest:
    def __init__(self, mesh: Mesh) -> None:
        self.received: int | None = None
        by_device = NamedSharding(mesh, PartitionSpec(MESH_AXES))
        self._votes = [place(np.full(mesh.size, vote), by_device) for vote in (False, True)]
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._receive) for number in SIGNALS}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _receive(self, number: int, _: object) -> None:
        if self.received == number == signal.SIGINT:  # the second Ctrl-C does not wait
            raise KeyboardInterrupt
        self.received = number
        if jax.process_count() > 1:
            hosts.post("stop")

    def votes(self) -> jax.Array:
        """bool [devices]. The step reduces them, so all hosts learn of a stop at the same step."""
        return self._votes[self.received is not None]

    def seen_anywhere(self) -> bool:
        """For work that hosts do apart, such as validation. Each learns it in its own time."""
        if self.received is not None:
            return True
        return jax.process_count() > 1 and bool(hosts.notes("stop"))

    def stopped(self, step: int) -> Stopped:
        return Stopped(step, 128 + (self.received or signal.SIGTERM))
