"""Llama language models, such as SmolLM2, which can be a span's decoder."""

from typing import Any

import flax.linen as nn
import numpy as np

from aiem_jax.backbones.backbone import Backbone, Config
from aiem_jax.backbones.tensors import Tensors
from aiem_jax.errors import AiemError
from aiem_jax.nn.layers import LlamaStackSpec, Params
from aiem_jax.nn.text import TextSpec

DEFAULTS = {"hidden_act": "silu", "rms_norm_eps": 1e-6, "num_attention_heads": 32}


class LlamaBackbone(Backbone):
    family = "llama"

    def text_spec(self, config: Config) -> TextSpec:
        if not config.get("tie_word_embeddings"):
            raise AiemError("its input and output embeddings must be tied")
        return TextSpec(self.family, stack_spec(self, config), config["vocab_size"], positions=0)

    def text_module(self, spec: TextSpec) -> nn.Module:
        raise AiemError("a Llama model can be a decoder, but cannot embed phrases")

    def text_params(self, tensors: Tensors, spec: TextSpec) -> Params:
        assert isinstance(spec.stack, LlamaStackSpec)
        text = {
            "embedding": tensors["model.embed_tokens.weight"],
            "stack": blocks(tensors, "model", spec.stack),
            "norm": {"scale": tensors["model.norm.weight"]},
        }
        return {"text": text}


def stack_spec(backbone: Backbone, config: Config) -> LlamaStackSpec:
    text: Config = DEFAULTS | config
    stack = backbone.stack_spec(text | {"layer_norm_eps": text["rms_norm_eps"]})
    rotary = text.get("rope_parameters") or text.get("rope_scaling") or {}
    if (
        text.get("model_type", "llama") != "llama"
        or rotary.get("rope_type", rotary.get("type", "default")) != "default"
        or text.get("attention_bias")
        or text.get("mlp_bias")
    ):
        raise AiemError("its decoder must be a Llama with no biases and no scaled positions")
    rotary_base: Any = rotary.get("rope_theta", text.get("rope_theta", 10_000))
    return LlamaStackSpec(
        **vars(stack),
        key_heads=text.get("num_key_value_heads") or stack.heads,
        rotary_base=float(rotary_base),
    )


def blocks(tensors: Tensors, prefix: str, spec: LlamaStackSpec) -> Params:
    """As a `Transformer`."""
    return {
        f"block_{index}": _block(tensors, f"{prefix}.layers.{index}", spec.key_heads)
        for index in range(spec.layers)
    }


def _block(tensors: Tensors, prefix: str, key_heads: int) -> Params:
    def dense(name: str) -> Params:
        return {"weight": tensors.matrix(f"{prefix}.{name}_proj.weight")}

    parts = [dense(f"self_attn.{name}")["weight"] for name in "qkv"]
    width = parts[0].shape[1]
    by_key_head = np.concatenate([part.reshape(key_heads, -1, width) for part in parts], 1)
    qkv = {"weight": by_key_head.reshape(-1, width)}
    return {
        "norm_1": {"scale": tensors[f"{prefix}.input_layernorm.weight"]},
        "attention": {"qkv": qkv, "out": dense("self_attn.o")},
        "norm_2": {"scale": tensors[f"{prefix}.post_attention_layernorm.weight"]},
        "mlp": {name: dense(f"mlp.{name}") for name in ("gate", "up", "down")},
    }
