"""How retrieved phrases enter the model."""

from ml_collections import ConfigDict

from aiem_jax.configs.sweeps import ALWAYS, NO_RETRIEVAL, row, sweep


def get_sweep(config: ConfigDict) -> ConfigDict:
    return sweep(
        "Table 1: retrieval integration",
        row("No retrieval", NO_RETRIEVAL, (7.6, 27.7, 7.2)),
        row("Prefix", ALWAYS | {"retrieval.fusion_k": 0}, (8.5, 31.4, 8.3)),
        row("Fusion", ALWAYS | {"retrieval.prefix_k": 0}, (9.2, 35.6, 9.0)),
        row("Both", ALWAYS, (9.9, 37.2, 9.6)),
    )
