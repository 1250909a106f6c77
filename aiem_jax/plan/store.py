"""The size of the token store, and the work of filling it."""

from aiem_jax.backbones import pretrained
from aiem_jax.data.store.token_store import bytes_per_image
from aiem_jax.data.visual_tokens import image_count
from aiem_jax.online.time_tokens import flops
from aiem_jax.settings import Settings


def stored_images(settings: Settings, videos: int, seconds: float) -> int:
    if not (settings.data.store_tokens or settings.fits_retrieval_map(False)):
        return 0
    if settings.pretrain.stage != "none":  # where images take the place of videos
        return videos * settings.pretrain.views
    return videos * image_count(settings, seconds)


def store_bytes(settings: Settings, images: int) -> int:
    patches = settings.data.store_tokens and settings.vision.tokens == "patches"
    return images * bytes_per_image(settings, patches)


def encoding_flops(settings: Settings, images: int) -> float:
    return images * flops.vit_flops(pretrained.configured_vit(settings))
