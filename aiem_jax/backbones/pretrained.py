"""Finds a Hugging Face model, by name or folder, and reads its architecture."""

import functools
import json
from pathlib import Path
from typing import Any

from aiem_jax.errors import AiemError
from aiem_jax.nn.layers import ACTIVATIONS, StackSpec
from aiem_jax.nn.text import TextSpec
from aiem_jax.nn.vit import VitSpec
from aiem_jax.platform.files import digest, file_digest
from aiem_jax.settings import PAPER_CLIP


def _sizes(width: int, layers: int, heads: int) -> dict[str, Any]:
    return {
        "hidden_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "intermediate_size": 4 * width,
    }


# A config.json may leave out whatever equals the default of its `transformers` class.
_CLIP = {"hidden_act": "quick_gelu", "layer_norm_eps": 1e-5}
_SIGLIP = {**_sizes(768, 12, 12), "hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6}
_VISION_DEFAULTS = {
    "clip": {**_sizes(768, 12, 12), **_CLIP, "patch_size": 32, "image_size": 224},
    "siglip": {**_SIGLIP, "patch_size": 16, "image_size": 224},
    "dinov2": {},
}
_TEXT_DEFAULTS = {
    "clip": {**_sizes(512, 12, 8), **_CLIP, "vocab_size": 49408, "max_position_embeddings": 77},
    "siglip": {**_SIGLIP, "vocab_size": 32000, "max_position_embeddings": 64},
    "bert": {},
}

# The paper's model can be planned, lowered and benchmarked without a download.
_PAPER_CLIP_CONFIG: dict[str, Any] = {
    "model_type": "clip",
    "projection_dim": 768,
    "vision_config": {**_sizes(1024, 24, 16), "hidden_act": "gelu", "patch_size": 14},
    "text_config": {**_sizes(768, 12, 12), "hidden_act": "gelu"},
}


@functools.cache
def model_file(name: str, filename: str) -> Path:
    """A file of the model. One that is already in the cache costs no request."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        if not (folder / filename).is_file():
            raise AiemError(f"{folder} has no {filename}")
        return folder / filename
    if name.startswith((".", "/", "~")) or name.count("/") > 1:
        raise AiemError(f"{name} is neither a folder nor a Hugging Face name")

    import huggingface_hub

    try:
        cached = huggingface_hub.try_to_load_from_cache(name, filename)
        return Path(
            cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(name, filename)
        )
    except Exception as error:  # the hub's errors have no common base
        cause = str(error).strip().splitlines()[0]
        raise AiemError(f"cannot get {filename} of {name} from Hugging Face: {cause}") from None


def read_json(name: str, filename: str) -> dict[str, Any]:
    try:
        return json.loads(model_file(name, filename).read_bytes())
    except ValueError as error:
        raise AiemError(f"{filename} of {name} is damaged: {error}") from None


@functools.cache
def identity(name: str) -> str:
    """Changes when the model's weights or architecture do, and not when its folder moves."""
    return digest(*(file_digest(model_file(name, f)) for f in ("config.json", "model.safetensors")))


def _tower(name: str, tower: str, defaults: dict[str, Any]) -> dict[str, Any]:
    config = _PAPER_CLIP_CONFIG if name == PAPER_CLIP else read_json(name, "config.json")
    family = config.get("model_type")
    if family not in defaults:
        raise AiemError(
            f"{name} is a {family} model; a {tower} model is one of {', '.join(defaults)}"
        )
    values = {**defaults[family], **config.get(f"{tower}_config", config), "family": family}
    if values["hidden_act"] not in ACTIVATIONS or values.get("use_swiglu_ffn"):
        raise AiemError(f"{name} has an unsupported activation; known: {', '.join(ACTIVATIONS)}")
    pooled = config.get("projection_dim", 512) if family == "clip" else values["hidden_size"]
    return {**values, "pooled_width": pooled}


def _stack(values: dict[str, Any]) -> StackSpec:
    width = values["hidden_size"]
    return StackSpec(
        width,
        values["num_hidden_layers"],
        values["num_attention_heads"],
        int(width * values["mlp_ratio"]) if "mlp_ratio" in values else values["intermediate_size"],
        values["hidden_act"],
        values["layer_norm_eps"],
        post_norm=values["family"] == "bert",
    )


def vit_spec(name: str, image_size: int | None = None) -> VitSpec:
    """The architecture at a given input size. `load_vit` adds the model's own mean and std."""
    values = _tower(name, "vision", _VISION_DEFAULTS)
    size, patch = image_size or values["image_size"], values["patch_size"]
    half = (0.5, 0.5, 0.5)
    return VitSpec(
        values["family"], _stack(values), patch, size, values["pooled_width"], half, half
    )


def text_spec(name: str) -> TextSpec:
    values = _tower(name, "text", _TEXT_DEFAULTS)
    sizes = values["vocab_size"], values["max_position_embeddings"], values["pooled_width"]
    return TextSpec(values["family"], _stack(values), *sizes)
