"""The shape and the first weights of the text decoder that `decoder.*` describes."""

import dataclasses

import numpy as np

from aiem_jax.backbones import pretrained
from aiem_jax.errors import AiemError
from aiem_jax.nn.layers import Params, StackSpec
from aiem_jax.nn.text import TextSpec
from aiem_jax.settings import Settings
from aiem_jax.text.tokens import TokenIds


def decoder_spec(settings: Settings, ids: TokenIds, target_length: int) -> TextSpec:
    decoder, model = settings.decoder, settings.model
    positions = max(target_length, settings.retrieval.phrase_tokens)
    if not decoder.name:
        stack = StackSpec(model.width, decoder.layers, model.heads, model.mlp_width)
        return TextSpec("fresh", stack, ids.size, positions)
    tower = pretrained.text_spec(decoder.name)
    if tower.stack.post_norm or decoder.layers > tower.stack.layers:
        raise AiemError(
            f"decoder.name must be a CLIP or SigLIP model of at least {decoder.layers} layers "
            f"(decoder.layers); {decoder.name} is a {tower.family} model of {tower.stack.layers}"
        )
    stack = dataclasses.replace(tower.stack, layers=decoder.layers)
    return TextSpec(tower.family, stack, ids.size, max(positions, tower.positions))


def pretrained_decoder(settings: Settings, spec: TextSpec) -> Params:
    """The text tower as the decoder's `TextTransformer`, with rows for new tokens and positions."""
    text = pretrained.load_text(settings.decoder.name)[1]["text"]
    random = np.random.default_rng(settings.seed)

    def extended(table: np.ndarray, rows: int) -> np.ndarray:
        extra = (max(0, rows - len(table)), table.shape[1])
        new = table.mean(0) + random.normal(size=extra) * table.std(0)
        return np.concatenate([table[:rows], new], dtype=np.float32)

    return {
        "embedding": extended(text["embedding"], spec.vocabulary_size),
        "positions": extended(text["positions"], spec.positions),
        "stack": {f"block_{n}": text["stack"][f"block_{n}"] for n in range(spec.stack.layers)},
        "norm": text["norm"],
    }
