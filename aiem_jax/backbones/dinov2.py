"""DINOv2: a ViT whose class token is its embedding. It has no text tower."""

import flax.linen as nn

from aiem_jax.backbones.backbone import Backbone, Config
from aiem_jax.backbones.tensors import BlockNames, Tensors
from aiem_jax.errors import AiemError
from aiem_jax.nn.layers import Params
from aiem_jax.nn.runtime import Runtime
from aiem_jax.nn.vit import Vit, VitSpec

BLOCK = BlockNames(
    q="attention.attention.query",
    k="attention.attention.key",
    v="attention.attention.value",
    out="attention.output.dense",
    norm_1="norm1",
    up="mlp.fc1",
    down="mlp.fc2",
    norm_2="norm2",
)


class Dinov2Backbone(Backbone):
    family = "dinov2"

    def vision_spec(self, config: Config) -> VitSpec:
        if config.get("use_swiglu_ffn"):
            raise AiemError("its MLP is a SwiGLU, which is not supported")
        width = config["hidden_size"]
        stack = self.stack_spec(config | {"intermediate_size": width * config["mlp_ratio"]})
        return VitSpec(self.family, stack, config["patch_size"], config["image_size"], width)

    def vision_module(self, spec: VitSpec, runtime: Runtime) -> nn.Module:
        return Vit(spec, runtime, first_norm=False, pooling="class")

    def vision_params(self, tensors: Tensors, spec: VitSpec) -> Params:
        stack = tensors.transformer("encoder.layer", BLOCK, spec.stack)
        for index, block in enumerate(stack.values()):
            # Each branch's learned scale folds into its last layer.
            for number, layer in enumerate([block["attention"]["out"], block["mlp"]["down"]], 1):
                scale = tensors[f"encoder.layer.{index}.layer_scale{number}.lambda1"]
                layer.update(kernel=layer["kernel"] * scale, bias=layer["bias"] * scale)
        return {
            "patch": tensors.dense("embeddings.patch_embeddings.projection"),
            "class_token": tensors["embeddings.cls_token"].ravel(),
            "positions": tensors.positions("embeddings.position_embeddings", spec, class_tokens=1),
            "stack": stack,
            "last_norm": tensors.norm("layernorm"),
        }
