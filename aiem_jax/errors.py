"""What users are told when a command does not finish."""

from collections.abc import Iterable


class AiemError(Exception):
    """Bad input or a bad environment. The message names the file or key, and the cause."""


class Stopped(BaseException):
    """Training was asked to stop, and has saved. Like KeyboardInterrupt, it is no error."""

    def __init__(self, step: int, status: int) -> None:
        super().__init__(f"stopped at step {step}, which is saved; the same command resumes")
        self.status = status


def some_of(names: Iterable[str], most: int = 5) -> str:
    """A list short enough for a message: 'a, b and 7 more'."""
    listed = list(names)
    rest = len(listed) - most
    return ", ".join(listed[:most]) + (f" and {rest:,} more" if rest > 0 else "")
