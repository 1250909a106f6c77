"""CLIP: a ViT with a class token, and a causal text tower, projected into one space."""

from typing import ClassVar

import flax.linen as nn

from aiem_jax.backbones.backbone import Backbone, Config, sizes
from aiem_jax.backbones.tensors import BlockNames, Tensors
from aiem_jax.nn.layers import Params
from aiem_jax.nn.runtime import Runtime
from aiem_jax.nn.text import TextEmbedder, TextSpec
from aiem_jax.nn.vit import Vit, VitSpec

BLOCK = BlockNames(
    q="self_attn.q_proj",
    k="self_attn.k_proj",
    v="self_attn.v_proj",
    out="self_attn.out_proj",
    norm_1="layer_norm1",
    up="mlp.fc1",
    down="mlp.fc2",
    norm_2="layer_norm2",
)
_BOTH = {"hidden_act": "quick_gelu", "layer_norm_eps": 1e-5}

# The paper's model, for planning and checking it before anything is downloaded.
PAPER_CONFIG: Config = {
    "model_type": "clip",
    "projection_dim": 768,
    "vision_config": {**sizes(1024, 24, 16), "hidden_act": "gelu", "patch_size": 14},
    "text_config": {**sizes(768, 12, 12), "hidden_act": "gelu"},
}


class ClipBackbone(Backbone):
    family = "clip"
    vision_defaults: ClassVar[Config] = {
        **sizes(768, 12, 12),
        **_BOTH,
        "patch_size": 32,
        "image_size": 224,
    }
    text_defaults: ClassVar[Config] = {
        **sizes(512, 12, 8),
        **_BOTH,
        "vocab_size": 49408,
        "max_position_embeddings": 77,
    }

    def vision_spec(self, config: Config) -> VitSpec:
        tower = self.vision_defaults | _tower(config, "vision")
        shape = tower["patch_size"], tower["image_size"], self.pooled_width(config, tower)
        return VitSpec(self.family, self.stack_spec(tower), *shape)

    def pooled_width(self, config: Config, tower: Config) -> int:
        return config.get("projection_dim", 512)

    def vision_module(self, spec: VitSpec, runtime: Runtime) -> nn.Module:
        return Vit(spec, runtime, first_norm=True, pooling="projected")

    def vision_params(self, tensors: Tensors, spec: VitSpec) -> Params:
        return {
            **vision_trunk(tensors, spec, class_tokens=1),
            "class_token": tensors["vision_model.embeddings.class_embedding"],
            "first_norm": tensors.norm("vision_model.pre_layrnorm"),
            "projection": tensors.dense("visual_projection"),
        }

    def text_spec(self, config: Config) -> TextSpec:
        tower = self.text_defaults | _tower(config, "text")
        lengths = tower["vocab_size"], tower["max_position_embeddings"]
        return TextSpec(
            self.family, self.stack_spec(tower), *lengths, self.pooled_width(config, tower)
        )

    def text_module(self, spec: TextSpec) -> nn.Module:
        return TextEmbedder(spec, pooling="end")

    def text_params(self, tensors: Tensors, spec: TextSpec) -> Params:
        return {
            "text": self.text_trunk(tensors, spec),
            "projection": tensors.dense("text_projection"),
        }

    def text_trunk(self, tensors: Tensors, spec: TextSpec) -> Params:
        return {
            "embedding": tensors["text_model.embeddings.token_embedding.weight"],
            "positions": tensors["text_model.embeddings.position_embedding.weight"],
            "stack": tensors.transformer("text_model.encoder.layers", BLOCK, spec.stack),
            "norm": tensors.norm("text_model.final_layer_norm"),
        }


def vision_trunk(
    tensors: Tensors, spec: VitSpec, class_tokens: int, prefix: str = "vision_model"
) -> Params:
    positions = f"{prefix}.embeddings.position_embedding.weight"
    return {
        "patch": tensors.dense(f"{prefix}.embeddings.patch_embedding"),
        "positions": tensors.positions(positions, spec, class_tokens),
        "stack": tensors.transformer(f"{prefix}.encoder.layers", BLOCK, spec.stack),
        "last_norm": tensors.norm(f"{prefix}.post_layernorm"),
    }


def _tower(config: Config, tower: str) -> Config:
    """Older files have a second section, which `transformers` lets overrule the first."""
    return config.get(f"{tower}_config_dict") or config.get(f"{tower}_config") or {}
