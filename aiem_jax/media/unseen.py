"""Stands in for a video that is captioned without its file, from its transcript."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self


@dataclass
class Unseen:
    """It has what outputs ask of an open `Video`."""

    name: str
    end: float | None = None
    position: float = 0.0
    live: bool = False
    on_position: Callable[[float], None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass
