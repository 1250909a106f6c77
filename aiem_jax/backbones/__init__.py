"""Pretrained weights, read from safetensors. Each family is one file with one `Backbone`."""

from aiem_jax.backbones.backbone import Backbone, Config
from aiem_jax.backbones.families import register
from aiem_jax.backbones.tensors import Tensors

__all__ = ["Backbone", "Config", "Tensors", "register"]
