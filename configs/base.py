"""For a GPU or a patient CPU: `small` finds events, and a fine-tuned SmolVLM2 describes them."""

from ml_collections import ConfigDict

from aiem_jax.config import load_config


def get_config() -> ConfigDict:
    config = load_config("small")
    config.writer.name = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
    config.mesh.tensor = -1  # an `aiem_base` run that began under this name needs it on 8 GPUs
    config.train.log_every = 10
    return config
