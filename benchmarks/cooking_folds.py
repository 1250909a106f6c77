"""A sweep that scores `small` with and without retrieval, for cross-validation on cooking.

docs/results.md has the command.
"""

from ml_collections import ConfigDict

CONFIG = "small"


def get_sweep(config: ConfigDict) -> ConfigDict:
    rows = [{"name": "small"}, {"name": "No retrieval", "retrieve": False}]
    return ConfigDict({"title": "Cross-validation", "rows": rows})
