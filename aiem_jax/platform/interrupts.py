"""Signals that end a command by an exception, which nothing can swallow.

Python raises it in whatever code is running. A finaliser or a callback of the garbage collector
cannot pass it on, and JAX has such a callback at every collection. Some imports catch everything.
"""

import _thread
import signal
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

RETRY_SECONDS = 0.02  # time to leave the code that lost it


class _Interrupted(KeyboardInterrupt):
    """Unlike the built-in ones, these can be watched through a weak reference."""


class _Terminated(SystemExit):
    pass


@contextmanager
def unwinding_on(number: signal.Signals) -> Iterator[None]:
    """SIGINT raises KeyboardInterrupt, and SIGTERM SystemExit. One that is lost is raised again."""
    main = threading.main_thread()
    if threading.current_thread() is not main or signal.getsignal(number) == signal.SIG_IGN:
        yield
        return
    active, received = True, False

    def exception() -> BaseException:
        return _Interrupted() if number == signal.SIGINT else _Terminated(128 + number)

    def send_again() -> None:
        time.sleep(RETRY_SECONDS)
        if active:
            signal.pthread_kill(main.ident or 0, number)

    def watched(error: BaseException) -> BaseException:
        # Not through `threading`, whose locks the code that drops the error may be holding.
        weakref.finalize(error, lambda: active and _thread.start_new_thread(send_again, ()))
        return error

    def handle(*_: object) -> None:
        nonlocal received
        received = True
        raise watched(exception())  # a name for it here would keep it alive in its own traceback

    def report(unraisable: Any) -> None:
        if not isinstance(unraisable.exc_value, _Interrupted | _Terminated):
            previous_hook(unraisable)

    previous_hook, sys.unraisablehook = sys.unraisablehook, report
    previous_handler = signal.signal(number, handle)
    try:
        yield
    except Exception:
        if not received:  # else it is what became of ours, such as an ImportError
            raise
    finally:
        active = False
        signal.signal(number, previous_handler)
        sys.unraisablehook = previous_hook
    if received:
        raise exception()
