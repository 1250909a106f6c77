"""The second paper's two-stage system at its sizes, for ActivityNet Captions."""

from ml_collections import ConfigDict

from aiem_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.system = "two_stage"
    config.vision.update(frame_size=224, grid=1, tokens="pooled")  # for plain videos only
    # 64 frames at 30 a second. A video of more than 256 segments (9 minutes) gets longer ones.
    config.time.update(format="stream", segment_seconds=64 / 30, frames_per_segment=1, segments=256)
    config.decoder.update(vocabulary_size=10_000, max_tokens=40)
    # 100 epochs of ActivityNet's 37,421 training events, validated every 5.
    config.train.update(steps=58_500, batch_size=64, validate_every=2925, warmup_steps=500)
    config.decode.beams = 5
    return config
