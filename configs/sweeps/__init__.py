"""The paper's comparisons as sweeps, and the variants that several of them share.

A row's `paper` is what the paper reports on ViTT: SODA_c, CIDEr, METEOR and, where given, F1.
"""

from typing import Any

from ml_collections import ConfigDict

Values = dict[str, Any]

NO_RETRIEVAL: Values = {"retrieval.prefix_k": 0, "retrieval.fusion_k": 0, "retrieval.chance": 0.0}
ALWAYS: Values = {"retrieval.chance": 1.0}
MIXED: Values = {"retrieval.chance": 0.5}

# This changes nothing in the paper's presets. It lets a row apply to a stream preset too.
ONE_SPEED: Values = {"data.speed_change": 1.0}
VIDEO: Values = {**ONE_SPEED, "time.format": "video"}
GLOBAL: Values = {**VIDEO, "time.online": False, "decoder.max_tokens": 1024}

BOTH_STAGES = ("captions", "simulated")


def row(name: str, values: Values, paper: tuple[float, ...], **others: Any) -> dict[str, Any]:
    """Like all of the paper's models, it has caption pretraining unless `pretrain` is given."""
    return {"name": name, "values": values, "paper": paper, "pretrain": ("captions",), **others}


def sweep(title: str, *rows: dict[str, Any]) -> ConfigDict:
    return ConfigDict({"title": title, "rows": list(rows)})


def ungridded(config: ConfigDict, frames: int) -> Values:
    """So many frames a segment, each as large as one of the config's images."""
    size = config.vision.frame_size * config.vision.grid
    return {"time.frames_per_segment": frames, "vision.grid": 1, "vision.frame_size": size}
