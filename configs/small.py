"""For a laptop and any videos: scores whole spans as the video plays, and describes the best ones.

Training fits the frame rate, window, delay, batch and steps to the data and the devices.
"""

from ml_collections import ConfigDict

from aiem_jax.config import load_config


def get_config() -> ConfigDict:
    config = load_config("aiem_small")
    config.model.update(head="spans", streams="motion", queries=0, segment_layers=0)
    config.decoder.span_frames = 4
    config.retrieval.update(prefix_k=0, fusion_k=64, chance=0.8, max_phrases=1_000_000)
    config.train.update(rate_batch=8, learning_rate=3e-3, warmup_steps=50, validate_every=2000)
    config.decode.update(beams=4, silence=0.7, nms=0.4)
    return config
