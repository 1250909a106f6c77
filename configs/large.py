"""`small` for a GPU host or a pod: it reads patch tokens, and its decoder is a language model."""

from ml_collections import ConfigDict

from aiem_jax.config import load_config


def get_config() -> ConfigDict:
    config = load_config("small")
    config.vision.update(name="google/siglip-base-patch16-224", frame_size=224, tokens="patches")
    config.model.update(width=512, heads=8, mlp_width=2048)
    config.model.update(queries=4, reducer_layers=2, segment_layers=2)
    config.spans.update(width=256, span_width=64, sentences=8, dropout=0.3)
    config.decoder.update(name="HuggingFaceTB/SmolLM2-360M-Instruct", layers=32, rank=32)
    config.retrieval.update(prefix_k=2, phrase_tokens=16)
    config.data.readers = 16
    config.train.update(batch_size=16, rate_batch=16, learning_rate=5e-4, warmup_steps=100)
    return config
