"""Tiny models with random weights, saved by `transformers` itself."""

import json

import torch
import transformers
from tokenizers import Tokenizer, processors

from aiem_jax.text.vocabulary import Vocabulary

SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4}
STACK = {**SIZES, "intermediate_size": 32}
VISION = {"patch_size": 4, "image_size": 16}
WORDS = "a the red green blue yellow light is shining glowing " * 2
MEAN, STD = [0.48, 0.45, 0.4], [0.26, 0.25, 0.28]


def tokenizer():
    made = Tokenizer.from_str(Vocabulary.learn([WORDS], 400, 0).json)
    made.add_special_tokens(["<s>", "</s>"])
    marks = [(mark, made.token_to_id(mark)) for mark in ("<s>", "</s>")]
    made.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=marks)
    return made


def write_towers(folder):
    words = tokenizer()
    size = words.get_vocab_size()
    text = {**STACK, "vocab_size": size, "max_position_embeddings": 16}
    text |= {"bos_token_id": size - 2, "eos_token_id": size - 1, "pad_token_id": size - 1}

    def clip(activation):
        return transformers.CLIPConfig(
            text_config={**text, "hidden_act": activation},
            vision_config={**STACK, **VISION, "hidden_act": activation},
            projection_dim=12,
        )

    configs = {
        "clip": clip("gelu"),
        "clip_quick": clip("quick_gelu"),
        "siglip": transformers.SiglipConfig(text_config=text, vision_config={**STACK, **VISION}),
        "dinov2": transformers.Dinov2Config(**SIZES, **VISION, mlp_ratio=2),
        "bert": transformers.BertConfig(**text),
        "llama": transformers.LlamaConfig(**text, num_key_value_heads=2, tie_word_embeddings=True),
    }
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    for name, config in configs.items():
        kind = transformers.AutoModelForCausalLM if name == "llama" else transformers.AutoModel
        model = kind.from_config(config)
        for parameter in model.parameters():  # so that no bias is 0 and no scale is 1
            parameter.data += 0.1 * torch.randn_like(parameter)
        model.save_pretrained(folder / name)
        words.save(str(folder / name / "tokenizer.json"))
        pixels = json.dumps({"image_mean": MEAN, "image_std": STD})
        (folder / name / "preprocessor_config.json").write_text(pixels)
    return {name: str(folder / name) for name in configs}
