"""Whether the decoder first learns to caption images."""

from ml_collections import ConfigDict

from aiem_jax.configs.sweeps import ALWAYS, row, sweep


def get_sweep(config: ConfigDict) -> ConfigDict:
    return sweep(
        "Table 10: caption pretraining",
        row("With", ALWAYS, (9.9, 37.2, 9.6)),
        row("Without", ALWAYS, (8.3, 30.4, 8.0), pretrain=()),
    )
