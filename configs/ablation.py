"""The paper's set-up for ablations (section 4.2): one frame a segment."""

from ml_collections import ConfigDict

from aiem_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.vision.update(frame_size=252, grid=1)  # 256, in whole patches of 14
    config.time.frames_per_segment = 1
    return config
