"""One target for the whole video, against one for each segment."""

from ml_collections import ConfigDict

from aiem_jax.configs.sweeps import GLOBAL, NO_RETRIEVAL, VIDEO, row, sweep


def get_sweep(config: ConfigDict) -> ConfigDict:
    return sweep(
        "Section 4.1: global against online captioning",
        row("Global (offline)", NO_RETRIEVAL | GLOBAL, (6.8, 23.1, 6.5)),
        row("Online", NO_RETRIEVAL | VIDEO, (7.6, 27.7, 7.2)),
    )
