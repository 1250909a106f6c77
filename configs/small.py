"""For a laptop and any videos: scores whole spans as the video plays, and words the best ones.

Training fits the frame rate, the window, the delay and the steps to the data.
"""

from ml_collections import ConfigDict

from aiem_jax.config import load_config


def get_config() -> ConfigDict:
    config = load_config("aiem_small")
    config.system = "spans"
    config.model.update(queries=0, input_dropout=0.3)
    config.retrieval.update(fusion_k=64, chance=0.8)
    config.train.update(learning_rate=3e-3, warmup_steps=50, validate_every=2000)
    config.decode.update(beams=4, silence=0.7, nms=0.4)
    return config
