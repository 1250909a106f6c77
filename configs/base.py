"""For one GPU or a patient CPU: `small` finds the events, and a fine-tuned SmolVLM2 words them."""

from ml_collections import ConfigDict

from aiem_jax.config import load_config


def get_config() -> ConfigDict:
    config = load_config("small")
    config.system = "spans_vlm"
    config.mesh.tensor = -1  # an `aiem_base` run that began under this name needs it on 8 GPUs
    config.train.log_every = 10
    return config
