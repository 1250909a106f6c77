"""BERT, as sentence-transformers uses it: the mean of a phrase's tokens. It has no vision tower."""

import flax.linen as nn

from aiem_jax.backbones.backbone import Backbone, Config
from aiem_jax.backbones.tensors import BlockNames, Tensors
from aiem_jax.nn.layers import Params
from aiem_jax.nn.text import TextEmbedder, TextSpec

BLOCK = BlockNames(
    q="attention.self.query",
    k="attention.self.key",
    v="attention.self.value",
    out="attention.output.dense",
    norm_1="attention.output.LayerNorm",
    up="intermediate.dense",
    down="output.dense",
    norm_2="output.LayerNorm",
)


class BertBackbone(Backbone):
    family = "bert"

    def text_spec(self, config: Config) -> TextSpec:
        lengths = config["vocab_size"], config["max_position_embeddings"]
        stack = self.stack_spec(config, post_norm=True)
        return TextSpec(self.family, stack, *lengths, stack.width)

    def text_module(self, spec: TextSpec) -> nn.Module:
        return TextEmbedder(spec, pooling="mean")

    def text_params(self, tensors: Tensors, spec: TextSpec) -> Params:
        first_sentence = tensors["embeddings.token_type_embeddings.weight"][0]
        text = {
            "embedding": tensors["embeddings.word_embeddings.weight"],
            "positions": tensors["embeddings.position_embeddings.weight"] + first_sentence,
            "stack": tensors.transformer("encoder.layer", BLOCK, spec.stack),
            "norm": tensors.norm("embeddings.LayerNorm"),
        }
        return {"text": text}
