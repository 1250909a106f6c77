"""A tiny SmolVLM folder with random weights, made without PyTorch."""

import json

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

WIDTH, HEADS, KEY_HEADS, MLP, LAYERS = 32, 4, 2, 48, 2
VIT_WIDTH, PATCH, IMAGE, SHUFFLE = 16, 8, 32, 2  # 4 tokens an image
VOCABULARY = 384
MARKS = ["<|im_start|>", "<global-img>", "<fake_token_around_image>", "<image>"]
WORDS = "User: Assistant: a the red green blue yellow light is shining glowing person Yes No " * 2


def tokenizer():
    made = Tokenizer(models.BPE())
    made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    made.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=[*MARKS, "<end_of_utterance>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    made.train_from_iterator([WORDS], trainer)
    return made


def shapes():
    text, vision, keys = "model.text_model", "model.vision_model", WIDTH // HEADS * KEY_HEADS
    plain = {
        "lm_head": (VOCABULARY, WIDTH),
        "model.connector.modality_projection.proj": (WIDTH, VIT_WIDTH * SHUFFLE**2),
        f"{text}.embed_tokens": (VOCABULARY, WIDTH),
        f"{text}.norm": (WIDTH,),
        f"{vision}.embeddings.position_embedding": ((IMAGE // PATCH) ** 2, VIT_WIDTH),
    }
    llama = {"input_layernorm": (WIDTH,), "post_attention_layernorm": (WIDTH,)}
    llama |= {f"self_attn.{x}_proj": (keys if x in "kv" else WIDTH, WIDTH) for x in "qkvo"}
    llama |= {f"mlp.{x}_proj": (MLP, WIDTH) for x in ("gate", "up")}
    llama |= {"mlp.down_proj": (WIDTH, MLP)}
    for index in range(LAYERS):
        plain |= {f"{text}.layers.{index}.{name}": shape for name, shape in llama.items()}
    vit = {"layer_norm1": (VIT_WIDTH,), "layer_norm2": (VIT_WIDTH,)}
    vit |= {f"self_attn.{x}_proj": (VIT_WIDTH, VIT_WIDTH) for x in ("q", "k", "v", "out")}
    vit |= {"mlp.fc1": (MLP, VIT_WIDTH), "mlp.fc2": (VIT_WIDTH, MLP)}
    biased = {f"{vision}.encoder.layers.0.{name}": shape for name, shape in vit.items()}
    biased[f"{vision}.embeddings.patch_embedding"] = (VIT_WIDTH, 3, PATCH, PATCH)
    biased[f"{vision}.post_layernorm"] = (VIT_WIDTH,)
    weights = {f"{name}.weight": shape for name, shape in (plain | biased).items()}
    return weights | {f"{name}.bias": shape[:1] for name, shape in biased.items()}


def write_writer(folder):
    random, words = np.random.default_rng(0), tokenizer()

    def values(name, shape):
        scale = 0.1 if len(shape) == 1 else np.prod(shape[1:]) ** -0.5
        array = random.normal("norm" in name and "weight" in name, scale, shape)
        return array.astype(ml_dtypes.bfloat16).astype(np.float32)  # as the real files have them

    def stack(width, layers, heads):
        sizes = {"hidden_size": width, "num_hidden_layers": layers, "num_attention_heads": heads}
        return sizes | {"intermediate_size": MLP}

    text = {"model_type": "llama", "vocab_size": VOCABULARY, "num_key_value_heads": KEY_HEADS}
    config = {
        "model_type": "smolvlm",
        "image_token_id": words.token_to_id("<image>"),
        "scale_factor": SHUFFLE,
        "tie_word_embeddings": False,
        "text_config": stack(WIDTH, LAYERS, HEADS) | text | {"rope_theta": 100},
        "vision_config": stack(VIT_WIDTH, 1, 2) | {"patch_size": PATCH, "image_size": IMAGE},
    }
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {name: values(name, shape) for name, shape in shapes().items()}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    words.save(str(folder / "tokenizer.json"))
    (folder / "config.json").write_text(json.dumps(config))
    pixels = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(pixels))
    return str(folder)
