"""Three models, scored with retrieval and without it."""

from ml_collections import ConfigDict

from aiem_jax.configs.sweeps import ALWAYS, MIXED, NO_RETRIEVAL, row, sweep


def get_sweep(config: ConfigDict) -> ConfigDict:
    return sweep(
        "Table 6: mixed training",
        row("Never augmented, run without retrieval", NO_RETRIEVAL, (7.6, 27.7, 7.2)),
        row("Always augmented, run with retrieval", ALWAYS, (9.9, 37.2, 9.6)),
        row("Always augmented, run without", ALWAYS, (4.2, 18.9, 3.8), retrieve=False),
        row("Mixed, run with retrieval", MIXED, (9.8, 37.4, 9.4)),
        row("Mixed, run without", MIXED, (7.8, 28.0, 7.5), retrieve=False),
    )
