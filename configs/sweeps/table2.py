"""How many phrases are prefixed, and how many fused."""

from ml_collections import ConfigDict

from aiem_jax.configs.sweeps import ALWAYS, row, sweep

PAPER = {
    (1, 1): (8.7, 32.5, 8.4),
    (1, 10): (9.9, 37.2, 9.6),
    (1, 50): (9.8, 37.0, 9.4),
    (5, 1): (8.1, 30.0, 7.8),
    (5, 10): (8.3, 30.8, 8.0),
}


def get_sweep(config: ConfigDict) -> ConfigDict:
    rows = []
    for (prefix, fusion), paper in PAPER.items():
        values = {"retrieval.prefix_k": prefix, "retrieval.fusion_k": fusion}
        rows.append(row(f"{prefix} prefixed, {fusion} fused", ALWAYS | values, paper))
    return sweep("Table 2: number of retrieved phrases", *rows)
