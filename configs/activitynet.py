"""The paper's model and fine-tuning recipe, for ActivityNet Captions as for the others."""

from ml_collections import ConfigDict

from aiem_jax.config import default_config


def get_config() -> ConfigDict:
    return default_config()
