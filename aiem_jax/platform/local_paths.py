"""Keeps this machine's paths out of what people share.

An export stores the path of a local pretrained model as its last part and a digest, such as
`bert#3f9a0c1b7e22`. The machine that exported notes the whole path in `~/.cache/aiem/paths`. Any
other machine looks for `./bert`. Only fine-tuning and `--phrases` need that folder.
"""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from aiem_jax.platform import files

_HIDDEN = re.compile(r"([^/]*)#([0-9a-f]{12})")


def hidden(name: str) -> str:
    """Any name but an absolute path stays as it is."""
    if not os.path.isabs(name):
        return name
    key = files.digest(name)[:12]
    with suppress(OSError):  # the cache may be read-only
        files.write_text(files.cache_folder() / "paths" / key, name)
    return f"{os.path.basename(os.path.normpath(name))}#{key}"


def restored(name: str) -> str:
    if not (found := _HIDDEN.fullmatch(name)):
        return name
    with suppress(OSError):
        return (files.cache_folder() / "paths" / found[2]).read_text()
    return f"./{found[1]}"


def in_all(values: Any, change: Callable[[str], str]) -> Any:
    """JSON-like values, with each string changed."""
    if isinstance(values, dict):
        return {key: in_all(value, change) for key, value in values.items()}
    if isinstance(values, list | tuple):
        return [in_all(value, change) for value in values]
    return change(values) if isinstance(values, str) else values
