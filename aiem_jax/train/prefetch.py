"""Reads ahead in a thread, so that the step never waits for the host."""

import queue
import threading
import time
from collections.abc import Iterable
from typing import Any, Generic, Self, TypeVar

import jax

T = TypeVar("T")


class Prefetch(Generic[T]):
    def __init__(self, items: Iterable[T], depth: int = 2) -> None:
        self.waited = 0.0  # seconds that `get` has been kept waiting
        self._queue: queue.Queue[tuple[Any, BaseException | None]] = queue.Queue(depth)
        self._closed = False
        self._thread = threading.Thread(target=self._read, args=(items,), daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed = True
        while self._thread.is_alive():
            while not self._queue.empty():
                self._queue.get()
            self._thread.join(0.01)

    def _read(self, items: Iterable[T]) -> None:
        try:
            for item in items:
                self._queue.put((item, None))
                if self._closed:
                    return
            raise StopIteration
        except BaseException as error:
            self._queue.put((None, error))

    def get(self) -> T:
        asked = time.perf_counter()
        item, error = self._queue.get()
        self.waited += time.perf_counter() - asked
        if error is not None:
            raise error
        return jax.tree.map(lambda x: x.resolve() if _defers(x) else x, item, is_leaf=_defers)


def _defers(value: Any) -> bool:
    """Whether the devices are to make it, as `data.device_tokens.Deferred` has them do.

    That is started here and not in the thread, since all devices must start programs in one order.
    """
    return hasattr(value, "resolve")
