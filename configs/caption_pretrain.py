"""The paper's first stage (3.1, A.1): the text tower learns to caption images."""

from ml_collections import ConfigDict

from aiem_jax.config import load_config


def get_config() -> ConfigDict:
    config = load_config("ablation")
    config.pretrain.stage = "captions"
    # The paper does not say how the decoder sees the image. Here a shallow reducer shows it.
    config.model.reducer_layers = 2
    config.data.update(store_tokens=False, readers=32)
    config.train.update(steps=390_625, batch_size=1024)  # 0.2 epochs of 2 billion images
    config.train.update(learning_rate=5e-5, schedule="linear", weight_decay=1e-2)
    return config
