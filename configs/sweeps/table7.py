"""One frame a segment, nine separate frames, or nine in a grid."""

from ml_collections import ConfigDict

from aiem_jax.backbones import pretrained
from aiem_jax.configs.sweeps import MIXED, ONE_SPEED, row, sweep, ungridded

TILE_SHARE = 11 / 18  # of a whole frame, in patches: 154 px beside 252


def get_sweep(config: ConfigDict) -> ConfigDict:
    shared = MIXED | ONE_SPEED
    nine = shared | ungridded(config, 9)
    patch = pretrained.vit_spec(config.vision.name).patch_size
    tile = patch * max(1, round(TILE_SHARE * nine["vision.frame_size"] / patch))
    return sweep(
        "Table 7: frames of a segment",
        row("1 frame", shared | ungridded(config, 1), (9.8, 37.4, 9.4)),
        row("9 separate frames", nine, (10.5, 40.5, 10.0)),
        row("3 x 3 grid", nine | {"vision.grid": 3, "vision.frame_size": tile}, (11.1, 43.8, 10.4)),
    )
