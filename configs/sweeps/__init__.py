"""The paper's comparisons as sweeps, and the variants that several of them share.

The AIEM paper's sweeps start from the `ablation` preset. Another `--config` sets only the size of
the paper's model. They need `--images`, but all except Tables 8, 10 and 13 accept
`--no-pretraining` instead. A run retrieves from its own training captions, unless you set
`retrieval.table`. A row's `paper` is what the paper reports on ViTT: SODA_c, CIDEr, METEOR and,
where given, F1.

| Sweep | Compares |
|---|---|
| `section4_1`, `table5` | The global and the online model, without and with retrieval |
| `table1`, `table2` | Phrases as a prefix, fused or both, and how many |
| `table3`, `table4` | Sources of phrases, from [`--tables`](cli.md#aiem-sweep) |
| `table6` | Training with phrases never, always or half of the time |
| `table7` | 1 frame, 9 separate frames and a grid |
| `table8`, `table10` | Simulated videos and caption pretraining |
| `table9` | Nothing: it is [the full method](reproducing.md) |
| `table11` | 1%, 10%, 50% and all of the phrases |
| `table12` | 8 to 32 segments, of 1 or 2 frames |
| `table13` | Retrieval and simulated videos, apart and together |
| `contexts_table1` to `4` | The parts of [the two-stage system](two-stage-results.md) |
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
