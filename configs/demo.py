"""`small`, cut down to learn the demo's drawn videos in under a minute."""

from ml_collections import ConfigDict

from aiem_jax.config import load_config


def get_config() -> ConfigDict:
    config = load_config("small")
    config.vision.frame_size = 84
    config.model.update(width=64, mlp_width=128)
    config.decoder.layers = 1
    config.train.log_every = 20
    return config
