"""The paper's second stage (3.3, A.1): 3 to 5 images stitched into 16 frames."""

from ml_collections import ConfigDict

from aiem_jax.config import load_config


def get_config() -> ConfigDict:
    config = load_config("ablation")
    config.pretrain.stage = "simulated"
    config.start.parts = "decoder"  # the reducer and the segment transformer are new here
    config.data.update(store_tokens=False, readers=32)
    config.train.update(steps=100_000, batch_size=32)
    return config
