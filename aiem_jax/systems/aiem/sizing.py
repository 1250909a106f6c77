"""A model's sizes, from its settings and a few facts about its data."""

import dataclasses

import numpy as np

from aiem_jax.backbones import pretrained
from aiem_jax.errors import AiemError
from aiem_jax.nn.layers import Params, StackSpec
from aiem_jax.nn.text import TextSpec
from aiem_jax.nn.vit import VitSpec
from aiem_jax.settings import Settings
from aiem_jax.systems.aiem.configured import Sizes
from aiem_jax.text.tokens import TokenIds


def vit_spec(settings: Settings) -> VitSpec:
    spec = pretrained.vit_spec(settings.vision.name, settings.image_size)
    if settings.vision.frame_size % spec.patch_size:
        raise AiemError(
            f"vision.frame_size is {settings.vision.frame_size}, and must be a multiple of "
            f"{spec.patch_size}, the patch size of {settings.vision.name}"
        )
    return spec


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


def sizes_of(
    settings: Settings,
    ids: TokenIds,
    target_length: int,
    packed_length: int,
    feature_width: int = 0,
) -> Sizes:
    """`feature_width` is 0 for a run on videos."""
    visual = (feature_width, 0, feature_width)
    if not feature_width:
        vit = vit_spec(settings)
        visual = (vit.pooled_width, 0, vit.pooled_width)
        if settings.vision.tokens == "patches":
            visual = (vit.pooled_width, vit.patches, vit.stack.width)
    retrieval = settings.retrieval
    phrase_width = pretrained.text_spec(retrieval.embedder).pooled_width if retrieval.k else 0
    decoder = decoder_spec(settings, ids, target_length)
    return Sizes(*visual, phrase_width, decoder, target_length, packed_length)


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
