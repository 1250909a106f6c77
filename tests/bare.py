"""Runs a script or a module with only some packages, and what they require, to import.

python tests/bare.py jax,flax -m aiem_jax check
"""

import importlib.metadata
import runpy
import sys
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name


def required(requirement, found):
    for extra in ("", *requirement.extras):
        if (key := (canonicalize_name(requirement.name), extra)) not in found:
            found.add(key)
            try:
                needs = importlib.metadata.requires(requirement.name) or []
            except importlib.metadata.PackageNotFoundError:
                needs = []
            for need in map(Requirement, needs):
                if need.marker is None or need.marker.evaluate({"extra": extra}):
                    required(need, found)
    return found


if __name__ == "__main__":
    packages, *command = sys.argv[1:]
    allowed = {name for own in packages.split(",") for name, _ in required(Requirement(own), set())}
    for module, owners in importlib.metadata.packages_distributions().items():
        if allowed.isdisjoint(map(canonicalize_name, owners)) and module != "aiem_jax":
            sys.modules[module] = None  # importing it now fails, as if it were not installed
    installed = importlib.metadata.Distribution.from_name

    def from_name(name):  # PyTorch asks for versions before it imports
        if canonicalize_name(name) not in allowed:
            raise importlib.metadata.PackageNotFoundError(name)
        return installed(name)

    importlib.metadata.Distribution.from_name = from_name
    if command[0] == "-m":
        sys.argv, sys.path[0] = command[1:], str(Path.cwd())
        runpy.run_module(command[1], run_name="__main__")
    else:
        sys.argv, sys.path[0] = command, str(Path(command[0]).resolve().parent)
        runpy.run_path(command[0], run_name="__main__")
