"""SigLIP: CLIP's layout, with no class token and no mask, and an attention head that pools."""

import math
from typing import ClassVar

import flax.linen as nn
import numpy as np

from aiem_jax.backbones.backbone import Config, sizes
from aiem_jax.backbones.clip import ClipBackbone, vision_trunk
from aiem_jax.backbones.tensors import Tensors, fuse
from aiem_jax.nn.layers import Params
from aiem_jax.nn.runtime import Runtime
from aiem_jax.nn.text import TextEmbedder, TextSpec
from aiem_jax.nn.vit import Vit, VitSpec

DEFAULTS = {**sizes(768, 12, 12), "hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6}


class SiglipBackbone(ClipBackbone):
    family = "siglip"
    pads_text_fully = True
    vision_defaults: ClassVar[Config] = {**DEFAULTS, "patch_size": 16, "image_size": 224}
    text_defaults: ClassVar[Config] = {
        **DEFAULTS,
        "vocab_size": 32000,
        "max_position_embeddings": 64,
    }

    def pooled_width(self, config: Config, tower: Config) -> int:
        return tower["hidden_size"]

    def vision_module(self, spec: VitSpec, runtime: Runtime) -> nn.Module:
        return Vit(spec, runtime, first_norm=False, pooling="attention")

    def vision_params(self, tensors: Tensors, spec: VitSpec) -> Params:
        trunk = vision_trunk(tensors, spec, class_tokens=0)
        return {**trunk, "pool": _pool(tensors, spec.stack.heads)}

    def text_module(self, spec: TextSpec) -> nn.Module:
        return TextEmbedder(spec, pooling="last")

    def text_params(self, tensors: Tensors, spec: TextSpec) -> Params:
        return {
            "text": self.text_trunk(tensors, spec),
            "projection": tensors.dense("text_model.head"),
        }


def _pool(tensors: Tensors, heads: int) -> Params:
    head = "vision_model.head"
    kernels = np.split(tensors[f"{head}.attention.in_proj_weight"].T, 3, axis=1)
    biases = np.split(tensors[f"{head}.attention.in_proj_bias"], 3)
    q, k, v = ({"kernel": w, "bias": b} for w, b in zip(kernels, biases, strict=True))
    out = tensors.dense(f"{head}.attention.out_proj")
    return {
        "probe": tensors[f"{head}.probe"].ravel(),
        "attention": {"q": fuse([q], heads), "kv": fuse([k, v], heads), "out": out},
        "norm": tensors.norm(f"{head}.layernorm"),
        "mlp": {"up": tensors.dense(f"{head}.mlp.fc1"), "down": tensors.dense(f"{head}.mlp.fc2")},
    }


def siglip_logit(name: str) -> tuple[float, float]:
    """Scale and bias: sigmoid(scale x cosine + bias) is how likely a text describes an image."""
    tensors = Tensors(name)
    return math.exp(tensors["logit_scale"].item()), tensors["logit_bias"].item()
