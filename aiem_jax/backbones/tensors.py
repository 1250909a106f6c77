"""Turns `transformers` safetensors into this package's parameter trees, without PyTorch."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from aiem_jax.backbones import hub
from aiem_jax.errors import AiemError
from aiem_jax.nn.layers import Params, StackSpec
from aiem_jax.nn.vit import VitSpec


class BlockNames(NamedTuple):
    """Where a family keeps the layers of one block."""

    q: str
    k: str
    v: str
    out: str
    norm_1: str
    up: str
    down: str
    norm_2: str


class Tensors:
    """One model's weights by name, in one file or in shards, read a tensor at a time."""

    def __init__(self, name: str, matrix_type: Any = np.float32) -> None:
        """`matrix_type` is that of kernels and of `matrix`. All else is float32."""
        from safetensors import SafetensorError, safe_open  # sizing a model must not need it

        self.name, self.matrix_type = name, matrix_type
        self.files: dict[str, Path] = {}
        for path in hub.weight_files(name):
            try:
                file = safe_open(path, "numpy")
            except SafetensorError as error:
                raise AiemError(f"{path} is damaged: {error}") from None
            self.files |= dict.fromkeys(file.keys(), path)

    def __contains__(self, name: str) -> bool:
        return name in self.files

    def __getitem__(self, name: str) -> np.ndarray:
        """In float32."""
        return self._stored(name).astype(np.float32, copy=False)

    def matrix(self, name: str) -> np.ndarray:
        return self._stored(name).astype(self.matrix_type, copy=False)

    def _stored(self, name: str) -> np.ndarray:
        from safetensors import safe_open

        if name not in self:
            raise AiemError(f"{self.name} has no tensor {name}")
        # A file that stayed open would keep every page that was read in this process's memory.
        with safe_open(self.files[name], "numpy") as file:
            return file.get_tensor(name)

    def dense(self, name: str) -> Params:
        """A linear layer, or a convolution whose stride is its size, as a `Dense`."""
        kernel = self.matrix(f"{name}.weight")
        kernel = np.moveaxis(kernel, 1, -1).reshape(len(kernel), -1).T
        has_bias = f"{name}.bias" in self
        bias = self[f"{name}.bias"] if has_bias else np.zeros(kernel.shape[1], np.float32)
        return {"kernel": np.ascontiguousarray(kernel), "bias": bias}

    def norm(self, name: str) -> Params:
        return {"scale": self[f"{name}.weight"], "bias": self[f"{name}.bias"]}

    def transformer(self, prefix: str, names: BlockNames, spec: StackSpec) -> Params:
        """The blocks `prefix`.0, `prefix`.1 and so on, as a `Transformer`."""
        blocks = {}
        for index in range(spec.layers):
            own = BlockNames(*(f"{prefix}.{index}.{name}" for name in names))
            qkv = fuse([self.dense(name) for name in (own.q, own.k, own.v)], spec.heads)
            blocks[f"block_{index}"] = {
                "norm_1": self.norm(own.norm_1),
                "attention": {"qkv": qkv, "out": self.dense(own.out)},
                "norm_2": self.norm(own.norm_2),
                "mlp": {"up": self.dense(own.up), "down": self.dense(own.down)},
            }
        return blocks

    def positions(self, name: str, spec: VitSpec, class_tokens: int) -> np.ndarray:
        """A ViT's table of positions, interpolated to the spec's image size."""
        table = self[name].reshape(-1, spec.stack.width)
        first, patches = table[:class_tokens], table[class_tokens:]
        side = math.isqrt(len(patches))
        matrix = _bicubic(side, math.isqrt(spec.patches))
        resized = np.einsum(
            "ya,xb,abd->yxd", matrix, matrix, patches.reshape(side, side, -1), optimize=True
        )
        return np.concatenate([first, resized.reshape(spec.patches, -1)], dtype=np.float32)


def fuse(layers: list[Params], heads: int) -> Params:
    """Joins projections head by head, as `Attention` reads them."""

    def join(arrays: list[np.ndarray]) -> np.ndarray:
        lead = arrays[0].shape[:-1]
        return np.stack([a.reshape(*lead, heads, -1) for a in arrays], -2).reshape(*lead, -1)

    return {key: join([layer[key] for layer in layers]) for key in ("kernel", "bias")}


def _bicubic(old: int, new: int) -> np.ndarray:
    """[new, old] resampling weights. These are PyTorch's; `jax.image.resize` has another kernel."""
    source = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(source)[:, None] + np.arange(-1, 3)
    x, a = np.abs(source[:, None] - taps), -0.75
    weights = np.where(x <= 1, ((a + 2) * x - a - 3) * x * x + 1, a * (((x - 5) * x + 8) * x - 4))
    return np.einsum("nt,nto->no", weights, np.eye(old)[taps.clip(0, old - 1).astype(int)])
