"""Both rows learn the same images' captions first, so only the simulated videos differ."""

from ml_collections import ConfigDict

from aiem_jax.configs.sweeps import BOTH_STAGES, MIXED, row, sweep


def get_sweep(config: ConfigDict) -> ConfigDict:
    return sweep(
        "Table 8: simulated video pretraining",
        row("Without", MIXED, (9.8, 37.4, 9.4)),
        row("With", MIXED, (10.8, 39.1, 10.3), pretrain=BOTH_STAGES),
    )
