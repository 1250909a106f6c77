"""What the package needs to know of a family of pretrained models."""

from typing import Any

import flax.linen as nn

from aiem_jax.backbones.tensors import Tensors
from aiem_jax.errors import AiemError
from aiem_jax.nn.layers import ACTIVATIONS, Params, StackSpec
from aiem_jax.nn.runtime import Runtime
from aiem_jax.nn.text import TextSpec
from aiem_jax.nn.vision_language import VisionLanguageSpec
from aiem_jax.nn.vit import VitSpec

Config = dict[str, Any]  # a model's config.json, or one tower's part of it


class Backbone:
    """A family has a vision tower, a text tower or both. It writes three methods for each.

    A spec is plain data, and exports store it. So a module is made from the spec alone.
    """

    family: str  # the `model_type` of its config.json
    version = 0  # raise it when the same weights give other outputs, to have videos encoded again
    pads_text_fully = False  # it was trained on texts that were padded to its last position

    def vision_spec(self, config: Config) -> VitSpec | None:
        """At its own image size, or None without such a tower. `stack.width` is the tokens'."""
        return None

    def vision_module(self, spec: VitSpec, runtime: Runtime) -> nn.Module:
        """uint8 [B, size, size, 3] -> tokens [B, spec.patches, D] and embeddings [B, E]."""
        raise NotImplementedError

    def vision_params(self, tensors: Tensors, spec: VitSpec) -> Params:
        """Of that module. The spec has the image size that the user asked for."""
        raise NotImplementedError

    def text_spec(self, config: Config) -> TextSpec | None:
        """None without such a tower."""
        return None

    def text_module(self, spec: TextSpec) -> nn.Module:
        """Ids [B, T], of which the first `lengths` [B] are text -> embeddings [B, E]."""
        raise NotImplementedError

    def text_params(self, tensors: Tensors, spec: TextSpec) -> Params:
        """Of that module. To start a decoder, "text" must hold those of a `TextTransformer`."""
        raise NotImplementedError

    def writer_spec(self, config: Config) -> VisionLanguageSpec | None:
        """None unless the family writes sentences about images."""
        return None

    def writer_params(self, tensors: Tensors, spec: VisionLanguageSpec) -> Params:
        """Those of an `ImageEncoder`, and those of a `Decoder` as "decoder"."""
        raise NotImplementedError

    def stack_spec(self, tower: Config, post_norm: bool = False) -> StackSpec:
        """From the keys that most models of `transformers` share."""
        if tower["hidden_act"] not in ACTIVATIONS:
            known = ", ".join(ACTIVATIONS)
            raise AiemError(f"its activation is {tower['hidden_act']}; known are {known}")
        keys = "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size"
        width, layers, heads, mlp_width = (int(tower[key]) for key in keys)
        activation, eps = tower["hidden_act"], tower["layer_norm_eps"]
        return StackSpec(width, layers, heads, mlp_width, activation, eps, post_norm)


def sizes(width: int, layers: int, heads: int) -> Config:
    """A config.json may leave out whatever equals the default of its `transformers` class."""
    return {
        "hidden_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "intermediate_size": 4 * width,
    }
