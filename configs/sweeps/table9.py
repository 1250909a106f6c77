"""The full method: both pretraining stages, then fine-tuning on grids with mixed training."""

from ml_collections import ConfigDict

from aiem_jax.configs.sweeps import BOTH_STAGES, MIXED, row, sweep

CONFIG = "activitynet"  # the others differ only in a limit on targets that loses its events


def get_sweep(config: ConfigDict) -> ConfigDict:
    full = row("AIEM", MIXED, (11.8, 44.9, 11.3, 45.1), pretrain=BOTH_STAGES)
    return sweep("Table 9: the full method", full)
