"""Progress bars with time left, which stay readable in a log file."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

from aiem_jax.platform import hosts


def progress(items: Iterable[Any] | None, label: str, unit: str, **options: Any) -> tqdm:
    """Shown by the first host only, and only once the work has taken a moment."""
    terminal = sys.stderr.isatty()
    return tqdm(
        items,
        label,
        unit=unit,
        delay=1,
        mininterval=0.2 if terminal else 30,
        bar_format=None if terminal else "{l_bar} {n}/{total}, {remaining} left{postfix}\n",
        maxinterval=60,
        dynamic_ncols=True,
        disable=not hosts.is_first(),
        **options,
    )
