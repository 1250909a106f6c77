"""The paper's model and fine-tuning recipe, for ActivityNet Captions as for the others."""

from ml_collections import ConfigDict

from aiem_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.decoder.max_tokens = 192  # a few segments have more than 128, and would lose events
    return config
