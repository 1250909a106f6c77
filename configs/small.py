"""For a laptop and any videos: DINOv2-small on two frames a second, and a small live model."""

from ml_collections import ConfigDict

from aiem_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.vision.update(name="facebook/dinov2-small", frame_size=112, grid=1, tokens="pooled")
    config.time.update(format="stream", segment_seconds=2.0, frames_per_segment=4, segments=20)
    config.model.update(width=192, heads=4, mlp_width=512, queries=0, segment_layers=3)
    config.model.update(similarity_lags=8, point_at_frames=True, read_spans=True)
    config.model.update(dropout=0.1, input_dropout=0.3)
    config.decoder.update(name="", layers=2, vocabulary_size=2048)
    config.retrieval.update(embedder="sentence-transformers/all-MiniLM-L6-v2", phrase_tokens=4)
    config.data.update(speed_change=1.5, readers=1)
    config.train.update(steps=1200, batch_size=8, learning_rate=1e-3, warmup_steps=100)
    config.train.update(weight_decay=0.1, checkpoint_every=200, validate_every=400)
    config.decode.update(pool_beams=False)
    return config
