"""`small` at a size where a sweep of many runs fits on a 2-core CPU."""

from ml_collections import ConfigDict

from aiem_jax.config import load_config


def get_config() -> ConfigDict:
    config = load_config("small")
    config.time.update(segments=12, window=10)
    config.model.update(width=96, heads=2, mlp_width=256, segment_layers=2)
    config.decoder.vocabulary_size = 1900
    config.pretrain.views = 3
    config.train.update(steps=2000, batch_size=4, learning_rate=2e-3)
    config.train.update(checkpoint_every=2000, validate_every=2000)
    config.decode.beams = 3
    return config
