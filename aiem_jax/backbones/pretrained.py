"""A pretrained model's architecture and weights, from its Hugging Face name or folder."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from aiem_jax.backbones import clip
from aiem_jax.backbones.backbone import Backbone, Config
from aiem_jax.backbones.families import backbone_of
from aiem_jax.backbones.hub import local_file, model_file, read_json, weight_files
from aiem_jax.backbones.tensors import Tensors
from aiem_jax.errors import AiemError
from aiem_jax.nn.layers import Params
from aiem_jax.nn.runtime import Runtime
from aiem_jax.nn.text import TextSpec
from aiem_jax.nn.vision_language import VisionLanguageSpec
from aiem_jax.nn.vit import VitSpec
from aiem_jax.platform.files import digest, remembered_digest
from aiem_jax.settings import PAPER_CLIP, Settings

CONFIG = "config.json"
Spec = TypeVar("Spec")


def fetch(name: str) -> list[Path]:
    """Downloads the model's config and weights, if they are not here yet."""
    return [model_file(name, CONFIG), *weight_files(name)]


@functools.cache
def identity(name: str) -> str:
    """Changes when the model's weights or architecture do, and not when its folder moves."""
    digests, version = list(map(remembered_digest, fetch(name))), _described(name)[0].version
    return digest(*digests, version) if version else digest(*digests)


def _described(name: str) -> tuple[Backbone, Config]:
    """Until the paper's model has been fetched, its sizes are taken from the paper."""
    stands_in = name == PAPER_CLIP and not local_file(name, CONFIG)
    config = clip.PAPER_CONFIG if stands_in else read_json(name, CONFIG)
    try:
        return backbone_of(str(config.get("model_type"))), config
    except AiemError as error:
        raise AiemError(f"{name}: {error}") from None


def _spec(name: str, part: str, read: Callable[[Backbone, Config], Spec | None]) -> Spec:
    backbone, config = _described(name)
    try:
        spec = read(backbone, config)
    except KeyError as error:
        raise AiemError(f"{CONFIG} of {name} lacks {error}") from None
    except (AiemError, TypeError, ValueError) as error:
        raise AiemError(f"{CONFIG} of {name} cannot be used: {error}") from None
    if spec is None:
        raise AiemError(f"{name} is a {backbone.family} model, which has no {part}")
    return spec


def vit_spec(name: str, image_size: int | None = None) -> VitSpec:
    """The architecture at a given input size. `load_vit` adds the model's own mean and std."""
    spec = _spec(name, "vision tower", lambda backbone, config: backbone.vision_spec(config))
    return dataclasses.replace(spec, image_size=image_size or spec.image_size)


def configured_vit(settings: Settings) -> VitSpec:
    """That of `vision.*`. Asking early also makes a wrong name stop a run before any long work."""
    vision, spec = settings.vision, vit_spec(settings.vision.name, settings.image_size)
    if vision.frame_size % spec.patch_size:
        raise AiemError(
            f"vision.frame_size is {vision.frame_size}, and must be a multiple of "
            f"{spec.patch_size}, the patch size of {vision.name}"
        )
    return spec


def abstract_vit(spec: VitSpec) -> Params:
    """The shapes of its parameters, boxed with their logical axes."""
    images = jax.ShapeDtypeStruct((1, spec.image_size, spec.image_size, 3), jnp.uint8)
    return jax.eval_shape(vision_module(spec).init, jax.random.key(0), images)["params"]


def text_spec(name: str) -> TextSpec:
    return _spec(name, "text tower", lambda backbone, config: backbone.text_spec(config))


def writer_spec(name: str) -> VisionLanguageSpec:
    spec = _spec(name, "decoder that reads images", lambda own, config: own.writer_spec(config))
    return dataclasses.replace(spec, vit=_with_pixels(name, spec.vit))


def _with_pixels(name: str, spec: VitSpec) -> VitSpec:
    pixels = read_json(name, "preprocessor_config.json")
    return dataclasses.replace(
        spec, mean=tuple(pixels["image_mean"]), std=tuple(pixels["image_std"])
    )


def vision_module(spec: VitSpec, runtime: Runtime | None = None) -> nn.Module:
    return backbone_of(spec.family).vision_module(spec, runtime or Runtime())


def text_module(spec: TextSpec) -> nn.Module:
    return backbone_of(spec.family).text_module(spec)


def load_vit(name: str, image_size: int | None = None) -> tuple[VitSpec, Params]:
    """Parameters of `vision_module`, with its positions interpolated to `image_size`."""
    model_file(name, CONFIG)
    spec = _with_pixels(name, vit_spec(name, image_size))
    return spec, backbone_of(spec.family).vision_params(Tensors(name), spec)


def load_text(name: str) -> tuple[TextSpec, Params]:
    """Parameters of `text_module`. Its "text" entry holds those of a `TextTransformer`."""
    model_file(name, CONFIG)
    spec = text_spec(name)
    return spec, backbone_of(spec.family).text_params(Tensors(name), spec)


def load_writer(name: str) -> tuple[VisionLanguageSpec, Params]:
    """Parameters of an `ImageEncoder`, and of a `Decoder` as "decoder". Matrices are bfloat16."""
    spec = writer_spec(name)
    return spec, backbone_of(spec.vit.family).writer_params(Tensors(name, jnp.bfloat16), spec)
