"""A sweep of what `small` adds to the paper's model, each taken away in turn."""

from ml_collections import ConfigDict

CONFIG = "small"


def get_sweep(config: ConfigDict) -> ConfigDict:
    rows = {
        "All three": {},
        "Words do not read their span": {"model.read_spans": False},
        "Nor do time tokens read their frame": {"model.point_at_frames": False},
        "No cosines to earlier frames": {"model.similarity_lags": 0},
    }
    named = [{"name": name, "values": values} for name, values in rows.items()]
    return ConfigDict({"title": "The aids of small", "rows": named})
