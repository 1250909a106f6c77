"""For one GPU or a patient CPU: the paper's method on SigLIP's two towers."""

from ml_collections import ConfigDict

from aiem_jax.config import default_config

SIGLIP = "google/siglip-base-patch16-224"


def get_config() -> ConfigDict:
    config = default_config()
    config.vision.update(name=SIGLIP, frame_size=80, grid=3)  # 240 px; SigLIP fails on small images
    config.model.update(width=256, heads=4, mlp_width=1024, dropout=0.1)
    config.model.update(queries=8, reducer_layers=2, segment_layers=3)
    config.decoder.update(name=SIGLIP, layers=4)
    config.retrieval.embedder = SIGLIP
    config.mesh.tensor = -1  # on 8 GPUs, two share each of the 4 videos
    config.data.readers = 2
    config.train.update(steps=1500, batch_size=4, learning_rate=3e-4, warmup_steps=100)
    config.train.update(weight_decay=0.01, log_every=20, checkpoint_every=250, validate_every=500)
    return config
