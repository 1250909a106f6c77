"""Turns `transformers` safetensors into this package's parameter trees, without PyTorch."""

import dataclasses
import math

import numpy as np

from aiem_jax.backbones import pretrained
from aiem_jax.errors import AiemError
from aiem_jax.nn.layers import Params, StackSpec
from aiem_jax.nn.text import TextSpec
from aiem_jax.nn.vit import VitSpec

# Where each family keeps a block's q, k, v, out, norm_1, up, down and norm_2.
_CLIP_BLOCK = (
    *(f"self_attn.{part}_proj" for part in ("q", "k", "v", "out")),
    *("layer_norm1", "mlp.fc1", "mlp.fc2", "layer_norm2"),
)
_BLOCKS = {
    "clip": _CLIP_BLOCK,
    "siglip": _CLIP_BLOCK,
    "dinov2": (
        *(f"attention.attention.{part}" for part in ("query", "key", "value")),
        *("attention.output.dense", "norm1", "mlp.fc1", "mlp.fc2", "norm2"),
    ),
    "bert": (
        *(f"attention.self.{part}" for part in ("query", "key", "value")),
        *("attention.output.dense", "attention.output.LayerNorm"),
        *("intermediate.dense", "output.dense", "output.LayerNorm"),
    ),
}


class Tensors:
    """One model's file, read a tensor at a time."""

    def __init__(self, name: str) -> None:
        from safetensors import SafetensorError, safe_open  # sizing a model must not need it

        self.path = pretrained.model_file(name, "model.safetensors")
        try:
            self.file = safe_open(self.path, "numpy")
        except SafetensorError as error:
            raise AiemError(f"{self.path} is damaged: {error}") from None
        self.names = set(self.file.keys())

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.names:
            raise AiemError(f"{self.path} has no tensor {name}")
        return self.file.get_tensor(name).astype(np.float32, copy=False)

    def dense(self, name: str) -> Params:
        """A linear layer, or a convolution whose stride is its size."""
        kernel = self[f"{name}.weight"]
        kernel = np.moveaxis(kernel, 1, -1).reshape(len(kernel), -1).T
        has_bias = f"{name}.bias" in self.names
        bias = self[f"{name}.bias"] if has_bias else np.zeros(kernel.shape[1], np.float32)
        return {"kernel": np.ascontiguousarray(kernel), "bias": bias}

    def norm(self, name: str) -> Params:
        return {"scale": self[f"{name}.weight"], "bias": self[f"{name}.bias"]}


def _fuse(layers: list[Params], heads: int) -> Params:
    """Joins projections head by head, as `Attention` reads them."""

    def join(arrays: list[np.ndarray]) -> np.ndarray:
        lead = arrays[0].shape[:-1]
        return np.stack([a.reshape(*lead, heads, -1) for a in arrays], -2).reshape(*lead, -1)

    return {key: join([layer[key] for layer in layers]) for key in ("kernel", "bias")}


def _stack(tensors: Tensors, prefix: str, family: str, spec: StackSpec) -> Params:
    blocks = {}
    for index in range(spec.layers):
        q, k, v, out, norm_1, up, down, norm_2 = (f"{prefix}.{index}.{n}" for n in _BLOCKS[family])
        outputs = [tensors.dense(out), tensors.dense(down)]
        if family == "dinov2":  # each branch's learned scale folds into its last layer
            for number, layer in enumerate(outputs, 1):
                scale = tensors[f"{prefix}.{index}.layer_scale{number}.lambda1"]
                layer.update(kernel=layer["kernel"] * scale, bias=layer["bias"] * scale)
        qkv = _fuse([tensors.dense(name) for name in (q, k, v)], spec.heads)
        blocks[f"block_{index}"] = {
            "norm_1": tensors.norm(norm_1),
            "attention": {"qkv": qkv, "out": outputs[0]},
            "norm_2": tensors.norm(norm_2),
            "mlp": {"up": tensors.dense(up), "down": outputs[1]},
        }
    return blocks


def _bicubic(old: int, new: int) -> np.ndarray:
    """[new, old] resampling weights. These are PyTorch's; `jax.image.resize` has another kernel."""
    source = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(source)[:, None] + np.arange(-1, 3)
    x, a = np.abs(source[:, None] - taps), -0.75
    weights = np.where(x <= 1, ((a + 2) * x - a - 3) * x * x + 1, a * (((x - 5) * x + 8) * x - 4))
    return np.einsum("nt,nto->no", weights, np.eye(old)[taps.clip(0, old - 1).astype(int)])


def _resize_positions(table: np.ndarray, spec: VitSpec) -> np.ndarray:
    table = table.reshape(-1, spec.stack.width)
    first, patches = table[: spec.class_tokens], table[spec.class_tokens :]
    side = math.isqrt(len(patches))
    matrix = _bicubic(side, math.isqrt(spec.patches))
    resized = np.einsum(
        "ya,xb,abd->yxd", matrix, matrix, patches.reshape(side, side, -1), optimize=True
    )
    return np.concatenate([first, resized.reshape(spec.patches, -1)], dtype=np.float32)


def _siglip_pool(tensors: Tensors, heads: int) -> Params:
    head = "vision_model.head"
    kernels = np.split(tensors[f"{head}.attention.in_proj_weight"].T, 3, axis=1)
    biases = np.split(tensors[f"{head}.attention.in_proj_bias"], 3)
    q, k, v = ({"kernel": w, "bias": b} for w, b in zip(kernels, biases, strict=True))
    out = tensors.dense(f"{head}.attention.out_proj")
    return {
        "probe": tensors[f"{head}.probe"].ravel(),
        "attention": {"q": _fuse([q], heads), "kv": _fuse([k, v], heads), "out": out},
        "norm": tensors.norm(f"{head}.layernorm"),
        "mlp": {"up": tensors.dense(f"{head}.mlp.fc1"), "down": tensors.dense(f"{head}.mlp.fc2")},
    }


def load_vit(name: str, image_size: int | None = None) -> tuple[VitSpec, Params]:
    """Parameters of `Vit`, with its positions interpolated to `image_size`."""
    pixels = pretrained.read_json(name, "preprocessor_config.json")
    mean, std = tuple(pixels["image_mean"]), tuple(pixels["image_std"])
    spec = dataclasses.replace(pretrained.vit_spec(name, image_size), mean=mean, std=std)
    tensors = Tensors(name)
    if spec.family == "dinov2":
        return spec, {
            "patch": tensors.dense("embeddings.patch_embeddings.projection"),
            "class_token": tensors["embeddings.cls_token"].ravel(),
            "positions": _resize_positions(tensors["embeddings.position_embeddings"], spec),
            "stack": _stack(tensors, "encoder.layer", spec.family, spec.stack),
            "last_norm": tensors.norm("layernorm"),
        }
    positions = tensors["vision_model.embeddings.position_embedding.weight"]
    params = {
        "patch": tensors.dense("vision_model.embeddings.patch_embedding"),
        "positions": _resize_positions(positions, spec),
        "stack": _stack(tensors, "vision_model.encoder.layers", spec.family, spec.stack),
        "last_norm": tensors.norm("vision_model.post_layernorm"),
    }
    if spec.family == "siglip":
        return spec, {**params, "pool": _siglip_pool(tensors, spec.stack.heads)}
    return spec, {
        **params,
        "class_token": tensors["vision_model.embeddings.class_embedding"],
        "first_norm": tensors.norm("vision_model.pre_layrnorm"),
        "projection": tensors.dense("visual_projection"),
    }


def load_text(name: str) -> tuple[TextSpec, Params]:
    """Parameters of `TextEmbedder`. Its "text" entry holds those of `TextTransformer`."""
    spec, tensors = pretrained.text_spec(name), Tensors(name)
    if spec.family == "bert":
        first_sentence = tensors["embeddings.token_type_embeddings.weight"][0]
        text = {
            "embedding": tensors["embeddings.word_embeddings.weight"],
            "positions": tensors["embeddings.position_embeddings.weight"] + first_sentence,
            "stack": _stack(tensors, "encoder.layer", spec.family, spec.stack),
            "norm": tensors.norm("embeddings.LayerNorm"),
        }
        return spec, {"text": text}
    text = {
        "embedding": tensors["text_model.embeddings.token_embedding.weight"],
        "positions": tensors["text_model.embeddings.position_embedding.weight"],
        "stack": _stack(tensors, "text_model.encoder.layers", spec.family, spec.stack),
        "norm": tensors.norm("text_model.final_layer_norm"),
    }
    projection = "text_projection" if spec.family == "clip" else "text_model.head"
    return spec, {"text": text, "projection": tensors.dense(projection)}


def siglip_logit(name: str) -> tuple[float, float]:
    """Scale and bias: sigmoid(scale x cosine + bias) is how likely a text describes an image."""
    tensors = Tensors(name)
    return math.exp(tensors["logit_scale"].item()), tensors["logit_bias"].item()
