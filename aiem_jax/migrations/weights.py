"""Up to version 2 of exports and checkpoints, the span finder's trunk and head were one module."""

import re
from collections.abc import Callable
from typing import Any

import jax

LAST_JOINED_VERSION = 2
PARTS = {
    "trunk": r"changes|content|norm|norm_\d+|convolution_\d+",
    "head": "likeness|later|after|score|ended|parts|size|lengths",
}
Layers = dict[str, Any]


def todays_names(tree: Any, version: int) -> Any:
    """Of parameters that were stored with this version, or of a state that holds some."""

    def apart(finder: Layers) -> Layers:
        layers: Layers = {}
        for name, layer in finder.items():
            part = next((part for part in PARTS if re.fullmatch(PARTS[part], name)), None)
            (layers.setdefault(part, {}) if part else layers)[name] = layer
        return layers

    return _with_finders(tree, apart) if version <= LAST_JOINED_VERSION else tree


def stored_names(tree: Any, version: int) -> Any:
    """Undoes `todays_names`."""

    def joined(finder: Layers) -> Layers:
        others = {name: layer for name, layer in finder.items() if name not in PARTS}
        return others | finder.get("trunk", {}) | finder.get("head", {})

    return _with_finders(tree, joined) if version <= LAST_JOINED_VERSION else tree


def _with_finders(tree: Any, change: Callable[[Layers], Layers]) -> Any:
    def has_finder(node: Any) -> bool:
        return isinstance(node, dict) and "finder" in node

    def changed(node: Any) -> Any:
        return node | {"finder": change(node["finder"])} if has_finder(node) else node

    return jax.tree.map(changed, tree, is_leaf=has_finder)
