"""The paper's architecture at a laptop's width: DINOv2-small on single frames, in a live stream."""

from ml_collections import ConfigDict

from aiem_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.vision.update(name="facebook/dinov2-small", frame_size=112, grid=1, tokens="pooled")
    config.time.update(format="stream", segment_seconds=2.0, frames_per_segment=4, segments=20)
    config.model.update(width=128, heads=4, mlp_width=384, dropout=0.1, input_dropout=0.3)
    config.model.update(queries=2, reducer_layers=1, segment_layers=2)
    config.decoder.update(name="", layers=2, vocabulary_size=2046)  # 2,048 with BOS and EOS
    config.retrieval.update(embedder="sentence-transformers/all-MiniLM-L6-v2", phrase_tokens=4)
    config.data.update(speed_change=1.5, readers=1)
    config.train.update(steps=1200, batch_size=8, learning_rate=2e-3, warmup_steps=100)
    config.train.update(weight_decay=0.1, checkpoint_every=400, validate_every=1200)
    config.decode.update(beams=3)
    return config
