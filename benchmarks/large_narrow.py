"""A config with all of `large`'s parts, at sizes that a laptop can train.

`--config benchmarks/large_narrow.py:16` chooses a width other than 64.
"""

from ml_collections import ConfigDict

from aiem_jax import load_config


def get_config(size: str = "64") -> ConfigDict:
    config, width = load_config("large"), int(size)
    config.model.update(width=width, heads=4, mlp_width=2 * width, queries=2, reducer_layers=1)
    config.spans.update(width=width, span_width=24, sentences=1)
    config.decoder.update(name="HuggingFaceTB/SmolLM2-135M-Instruct", layers=width // 8, rank=16)
    config.retrieval.prefix_k = 1
    config.data.readers = 1
    config.train.update(batch_size=8, rate_batch=8, learning_rate=3e-3, warmup_steps=50)
    return config
