"""Retrieval and simulated videos, apart and together. Run it once for each data set."""

from ml_collections import ConfigDict

from aiem_jax.configs.sweeps import ALWAYS, BOTH_STAGES, NO_RETRIEVAL, row, sweep


def get_sweep(config: ConfigDict) -> ConfigDict:
    return sweep(
        "Table 13: the two contributions",
        row("Online baseline", NO_RETRIEVAL, (7.6, 27.7, 7.2, 34.0)),
        row("Action augmentation", ALWAYS, (9.8, 37.4, 9.4, 35.5)),
        row("Simulated videos", NO_RETRIEVAL, (8.9, 34.1, 8.5, 37.8), pretrain=BOTH_STAGES),
        row("Both", ALWAYS, (10.8, 39.1, 10.3, 39.2), pretrain=BOTH_STAGES),
    )
