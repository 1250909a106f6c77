"""Frozen encoders, compiled and ready to call on NumPy arrays."""

import functools
from collections.abc import Sequence

import flax.linen as nn
import jax
import numpy as np
from tokenizers import Tokenizer
from tqdm import tqdm

from aiem_jax.backbones import pretrained
from aiem_jax.backbones.families import backbone_of
from aiem_jax.nn.layers import Params
from aiem_jax.nn.runtime import Runtime, for_inference
from aiem_jax.nn.sharding import to_device
from aiem_jax.nn.vit import VitSpec, encode_images
from aiem_jax.settings import Compute

LONGEST_TEXT = 64  # tokens; the rest of a phrase is not embedded
TEXT_BATCH = 32


def unit(x: np.ndarray) -> np.ndarray:
    return x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), 1e-12)


@functools.partial(jax.jit, static_argnums=0)
def _apply(module: nn.Module, params: Params, *inputs: jax.Array) -> jax.Array:
    return module.apply({"params": params}, *inputs)  # type: ignore[return-value]


class VisionEncoder:
    def __init__(self, spec: VitSpec, params: Params, compute: Compute) -> None:
        self.spec = spec
        runtime = Runtime.of(compute)
        self.vit = pretrained.vision_module(spec, runtime)
        self.params = to_device(for_inference(params, runtime))

    @classmethod
    def load(cls, name: str, image_size: int | None = None) -> "VisionEncoder":
        return cls(*pretrained.load_vit(name, image_size), Compute())

    def embed(self, images: np.ndarray) -> np.ndarray:
        """uint8 [N, size, size, 3] -> unit rows [N, E]. Each new N is compiled anew."""
        _, pooled = encode_images(self.vit, False, self.params, images)
        return unit(np.asarray(pooled, np.float32))


class TextEncoder:
    def __init__(self, name: str) -> None:
        self.name = name
        self.spec, params = pretrained.load_text(name)
        self.params = to_device(params)
        self.tokenizer = Tokenizer.from_file(str(pretrained.model_file(name, "tokenizer.json")))
        self.tokenizer.encode_special_tokens = True  # a phrase that spells one is still text
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(min(LONGEST_TEXT, self.spec.positions))

    @classmethod
    def load(cls, name: str) -> "TextEncoder":
        return cls(name)

    @property
    def identity(self) -> str:
        return pretrained.identity(self.name)

    def embed(self, texts: Sequence[str], batch: int = TEXT_BATCH) -> np.ndarray:
        """Unit rows [N, E]. The last `batch` is padded."""
        ids = [encoding.ids for encoding in self.tokenizer.encode_batch(list(texts))]
        order = sorted(range(len(ids)), key=lambda index: len(ids[index]))
        embeddings = np.empty((len(ids), self.spec.pooled_width), np.float32)
        with tqdm(desc="embedding", total=len(ids), unit="phrase", delay=2, disable=None) as bar:
            for first in range(0, len(ids), batch):
                rows = order[first : first + batch]
                embeddings[rows] = self._embed_batch([ids[row] for row in rows], batch)
                bar.update(len(rows))
        return unit(embeddings)

    def _embed_batch(self, ids: list[list[int]], batch: int) -> np.ndarray:
        full = ids + ids[-1:] * (batch - len(ids))
        length = min(max(8, 1 << (len(ids[-1]) - 1).bit_length()), self.spec.positions)
        if backbone_of(self.spec.family).pads_text_fully:  # with its end token
            length = self.spec.positions
        tokens = np.array([row + row[-1:] * (length - len(row)) for row in full], np.int32)
        lengths = np.array([len(row) for row in full], np.int32)
        return np.asarray(_apply(pretrained.text_module(self.spec), self.params, tokens, lengths))[
            : len(ids)
        ]
