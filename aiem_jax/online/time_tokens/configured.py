"""The model that a config describes, and the shapes of what it reads.

- The paper's 176 px tiles suit 16 px patches, but the public CLIP has 14 px patches. Tiles of 154
  px therefore give the paper's 1,089 tokens. The ablations use 252 px where the paper has 256.
- The reducer is 64 learned queries in 8 layers, with the MLP width that gives the stated size.
- The decoder's size leaves no room for cross-attention, so the decoder reads the segment's tokens,
  the phrase and the target as one sequence.
- The ViT, reducer, segment transformer and decoder have 305M, 32M, 32M and 124M parameters, where
  the paper states 303M, 32M, 32M and 128M.
"""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from aiem_jax.extensions import configured_module
from aiem_jax.nn.layers import Params
from aiem_jax.nn.runtime import Runtime
from aiem_jax.nn.sharding import off_mesh
from aiem_jax.nn.text import TextSpec
from aiem_jax.online.time_tokens.batch import Batch
from aiem_jax.online.time_tokens.model import Aiem, Clip
from aiem_jax.phrases.retrieval import Retrieved
from aiem_jax.settings import Settings
from aiem_jax.text.packing import Balanced
from aiem_jax.text.tokens import Packed

_shape: Any = jax.ShapeDtypeStruct


@dataclass(frozen=True)
class Sizes:
    """What the data and the pretrained parts decide about a model."""

    pooled_width: int
    patches: int  # 0 where only each image's pooled embedding is kept
    token_width: int
    phrase_width: int
    decoder: TextSpec
    target_length: int  # the most tokens of one segment's target
    packed_length: int  # the most of one training example's targets together


@dataclass(frozen=True)
class ConfiguredModel:
    settings: Settings
    sizes: Sizes
    runtime: Runtime = field(default_factory=Runtime)

    @property
    def module(self) -> Aiem:
        model, time = self.settings.model, self.settings.time
        streams = time.format == "stream"
        standard = Aiem(
            width=model.width,
            heads=model.heads,
            mlp_width=model.mlp_width,
            queries=model.queries,
            reducer_layers=model.reducer_layers,
            segment_layers=model.segment_layers,
            window=time.window if streams else time.segments,
            relative=streams,
            online=time.online,
            text=self.sizes.decoder,
            dropout=model.dropout,
            input_dropout=model.input_dropout,
            runtime=self.runtime,
        )
        return configured_module(standard, self.settings)

    def clip_shapes(self, videos: int, segments: int) -> Clip:
        sizes, lead = self.sizes, (videos, segments, self.settings.images_per_segment)
        tokens = _shape((*lead, sizes.patches, sizes.token_width), np.float16)
        pooled = _shape((*lead, sizes.pooled_width), np.float16)
        return Clip(pooled, tokens if sizes.patches else None, _shape(lead, bool))

    def batch_shapes(self, videos: int, pixels: bool = False) -> Batch:
        """Of a training step, whose targets are balanced wherever they can be."""
        time = self.settings.time
        pooled, tokens, valid = self.clip_shapes(videos, time.segments)
        rows = [_shape((videos, self.sizes.packed_length), np.int32)] * len(Packed._fields)
        targets: Any = Packed(*rows)
        if time.format == "video" and time.online and self.settings.train.batch_size > 1:
            targets = Balanced._make([*rows, _shape((videos, time.segments), np.int32)])
        batch = Batch(valid, _shape((videos,), np.int32), _shape((videos,), bool), targets)
        if pixels:
            side = self.settings.image_size
            return batch._replace(pixels=_shape((*valid.shape, side, side, 3), np.uint8))
        return batch._replace(pooled=pooled, tokens=tokens)

    def empty_memory(self, batch: int, cached: bool) -> Any:
        """For videos' start. Without a cache, each must be read all at once."""
        return self.module.empty_memory(
            self.clip_shapes(batch, 1), self.settings.segment_tokens * cached
        )

    @off_mesh()
    def initial_params(self, key: jax.Array) -> Params:
        """Fresh parameters, boxed with their logical axes."""
        retrieval = self.settings.retrieval
        clip = jax.tree.map(jnp.ones_like, self.clip_shapes(1, 1))
        phrases = jnp.zeros((1, 1, retrieval.prefix_k, retrieval.phrase_tokens), jnp.int32)
        fused = jnp.zeros((1, 1, self.sizes.phrase_width)) if retrieval.fusion_k else None
        inputs = clip, Retrieved(phrases[..., 0], phrases, fused), Packed(*np.zeros((4, 1, 1), int))
        return self.module.init({"params": key}, *inputs)["params"]
