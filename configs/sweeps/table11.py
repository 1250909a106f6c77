"""Random subsamples of the phrase table."""

from ml_collections import ConfigDict

from aiem_jax.configs.sweeps import ALWAYS, row, sweep

PAPER = {
    0.01: (8.7, 33.0, 8.4),
    0.1: (9.3, 35.2, 9.1),
    0.5: (9.7, 36.7),  # its METEOR could not be read in the copy at hand
    1.0: (9.9, 37.2, 9.6),
}


def get_sweep(config: ConfigDict) -> ConfigDict:
    rows = [
        row(f"{share:.0%}", ALWAYS | {"retrieval.share": share}, paper)
        for share, paper in PAPER.items()
    ]
    return sweep("Table 11: size of the corpus", *rows)
