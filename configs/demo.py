"""`small`, cut down to learn the demo's drawn videos in about a minute."""

from ml_collections import ConfigDict

from aiem_jax.config import load_config


def get_config() -> ConfigDict:
    config = load_config("small")
    config.vision.frame_size = 84
    config.time.update(segments=8, window=8)
    config.model.update(width=96, mlp_width=256, segment_layers=2, dropout=0.0)
    config.model.update(read_spans=False, input_dropout=0.2)
    config.train.update(steps=600, learning_rate=3e-3, warmup_steps=30, log_every=20)
    config.train.update(checkpoint_every=200, validate_every=200)
    return config
