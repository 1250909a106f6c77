"""A config with all of `large`'s parts, at sizes that a laptop trains in a quarter of an hour."""

from ml_collections import ConfigDict

from aiem_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("large")
    config.model.update(width=64, heads=4, mlp_width=128, queries=2, reducer_layers=1)
    config.spans.update(width=64, span_width=24, sentences=1)
    config.decoder.update(name="HuggingFaceTB/SmolLM2-135M-Instruct", layers=8, rank=16)
    config.retrieval.prefix_k = 1
    config.data.readers = 1
    config.train.update(batch_size=8, rate_batch=8, learning_rate=3e-3, warmup_steps=50)
    return config
