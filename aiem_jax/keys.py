"""Declares config keys with the values that they allow."""

import math
from dataclasses import field
from typing import Any


def one_of(*choices: str) -> Any:
    """A key with a few allowed values; the first is the default."""
    return field(default=choices[0], metadata={"choices": choices})


def within(default: float, least: float, most: float = math.inf) -> Any:
    return field(default=default, metadata={"range": (least, most)})
