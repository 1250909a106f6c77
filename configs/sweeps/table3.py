"""Where the phrases come from. Each row names a folder below --tables."""

from ml_collections import ConfigDict

from aiem_jax.configs.sweeps import ALWAYS, row, sweep


def get_sweep(config: ConfigDict) -> ConfigDict:
    whole_captions = ALWAYS | {"retrieval.phrase_tokens": 32}
    return sweep(
        "Table 3: action text corpus",
        row("Y+V+A original captions", whole_captions, (8.4, 33.7, 8.1), table="yva_captions"),
        row("Y+V+A action phrases", ALWAYS, (9.9, 37.2, 9.6), table="yva"),
        row("HowTo100M action phrases", ALWAYS, (9.9, 37.0, 9.7), table="howto100m"),
        row("V3Det object names", ALWAYS, (9.0, 34.9, 8.6), table="v3det"),
        row("Kinetics action names", ALWAYS, (9.1, 35.4, 8.9), table="kinetics"),
    )
