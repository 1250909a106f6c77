"""A model's sizes, from its settings and a few facts about its data."""

from aiem_jax.backbones import pretrained
from aiem_jax.errors import AiemError
from aiem_jax.nn.vit import VitSpec
from aiem_jax.settings import Settings
from aiem_jax.systems.aiem.configured import Sizes
from aiem_jax.systems.text_decoder import decoder_spec
from aiem_jax.text.tokens import TokenIds


def vit_spec(settings: Settings) -> VitSpec:
    spec = pretrained.vit_spec(settings.vision.name, settings.image_size)
    if settings.vision.frame_size % spec.patch_size:
        raise AiemError(
            f"vision.frame_size is {settings.vision.frame_size}, and must be a multiple of "
            f"{spec.patch_size}, the patch size of {settings.vision.name}"
        )
    return spec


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
