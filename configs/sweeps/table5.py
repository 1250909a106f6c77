"""All segments' phrases given to one decoder at once, against each segment's to its own."""

from ml_collections import ConfigDict

from aiem_jax.configs.sweeps import ALWAYS, GLOBAL, VIDEO, row, sweep


def get_sweep(config: ConfigDict) -> ConfigDict:
    return sweep(
        "Table 5: global against online retrieval",
        row("Global (offline)", ALWAYS | GLOBAL, (8.4, 29.5, 7.8)),
        row("Online", ALWAYS | VIDEO, (9.9, 37.2, 9.6)),
    )
