"""What keeps a row of speed.py from running, if it needs more packages and real weights."""

import importlib.util
from collections.abc import Sequence

from aiem_jax.backbones import hub


def missing(packages: Sequence[str], model: str, files: Sequence[str]) -> str | None:
    """Nothing is downloaded."""
    for package in packages:
        if importlib.util.find_spec(package) is None:
            return f"{package} is not installed"
    if not all(hub.local_file(model, file) for file in files):
        return f"the weights are not in the cache. Run: hf download {model} {' '.join(files)}"
    return None
