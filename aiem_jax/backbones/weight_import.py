"""The earlier home of these names."""

from aiem_jax.backbones.pretrained import load_text, load_vit
from aiem_jax.backbones.siglip import siglip_logit

__all__ = ["load_text", "load_vit", "siglip_logit"]
