"""The error that users are meant to read."""

from collections.abc import Iterable


class AiemError(Exception):
    """Bad input or a bad environment. The message names the file or key, and the cause."""


def some_of(names: Iterable[str], most: int = 5) -> str:
    """A list short enough for a message: 'a, b and 7 more'."""
    listed = list(names)
    rest = len(listed) - most
    return ", ".join(listed[:most]) + (f" and {rest:,} more" if rest > 0 else "")
