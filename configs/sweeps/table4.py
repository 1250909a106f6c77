"""Phrases from inside and outside ViTT. Each row names a folder below --tables."""

from ml_collections import ConfigDict

from aiem_jax.configs.sweeps import ALWAYS, row, sweep


def get_sweep(config: ConfigDict) -> ConfigDict:
    return sweep(
        "Table 4: in-domain and out-of-domain phrases",
        row("ViTT action phrases", ALWAYS, (9.7, 36.9, 9.3), table="vitt"),
        row("Y+A action phrases", ALWAYS, (9.5, 36.3, 9.0), table="ya"),
    )
