"""Numbers of segments and frames."""

from ml_collections import ConfigDict

from aiem_jax.configs.sweeps import ALWAYS, VIDEO, row, sweep, ungridded

PAPER = {
    (8, 8): (9.3, 36.2, 8.9),
    (8, 16): (9.6, 37.0, 9.1),
    (16, 16): (9.9, 37.2, 9.6),
    (16, 32): (10.0, 37.7, 9.8),
    (32, 32): (9.7, 36.8, 9.0),
}


def get_sweep(config: ConfigDict) -> ConfigDict:
    rows = []
    for (segments, frames), paper in PAPER.items():
        values = VIDEO | ungridded(config, frames // segments) | {"time.segments": segments}
        rows.append(row(f"{segments} segments, {frames} frames", ALWAYS | values, paper))
    return sweep("Table 12: numbers of segments and frames", *rows)
