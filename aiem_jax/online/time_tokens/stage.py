"""The training step of the paper's model, and the shapes of what it reads.

The paper's Section 4 fine-tunes with a batch of 8, but the presets follow its appendix, which says
16. The optimiser is AdamW, with decay on matrices only and gradients clipped to a norm of 1.
"""

from dataclasses import dataclass
from typing import Any, Self

import flax.linen as nn
import jax
import numpy as np
from jax.sharding import AbstractMesh, Mesh

from aiem_jax.backbones import pretrained
from aiem_jax.nn.runtime import Runtime
from aiem_jax.nn.vit import VitSpec
from aiem_jax.online.text_decoder import assumed_ids, decoder_spec
from aiem_jax.online.time_tokens import flops
from aiem_jax.online.time_tokens.batch import Batch
from aiem_jax.online.time_tokens.configured import ConfiguredModel, Sizes
from aiem_jax.online.time_tokens.objective import Captioning, Frozen
from aiem_jax.phrases.retrieval import PhraseIndex
from aiem_jax.settings import Settings
from aiem_jax.text.time_tokens import time_format
from aiem_jax.text.tokens import TokenIds
from aiem_jax.train.stage import Stage

_shape: Any = jax.ShapeDtypeStruct


def sizes_of(
    settings: Settings,
    ids: TokenIds,
    target_length: int,
    packed_length: int,
    feature_width: int = 0,
) -> Sizes:
    """`feature_width` is 0 for a run on videos."""
    visual = (feature_width, 0, feature_width)
    if not feature_width:
        vit = pretrained.configured_vit(settings)
        visual = (vit.pooled_width, 0, vit.pooled_width)
        if settings.vision.tokens == "patches":
            visual = (vit.pooled_width, vit.patches, vit.stack.width)
    retrieval = settings.retrieval
    phrase_width = pretrained.text_spec(retrieval.embedder).pooled_width if retrieval.k else 0
    decoder = decoder_spec(settings, ids, target_length)
    return Sizes(*visual, phrase_width, decoder, target_length, packed_length)


def usual_target_tokens(settings: Settings) -> int:
    """Of a row of the batch. In pretraining, the most that the settings allow."""
    pretrain, segments = settings.pretrain, settings.time.segments
    if pretrain.stage == "none":
        balanced = settings.time.format == "video" and settings.time.online
        return (10 if balanced else 18) * segments  # as YouCook2 needs
    return pretrain.most_images * (pretrain.caption_tokens + 2) + segments


@dataclass(frozen=True)
class TimeTokenStage(Stage):
    settings: Settings
    sizes: Sizes
    vit: VitSpec | None = None  # only where batches hold pixels

    @classmethod
    def assumed(cls, settings: Settings, target_tokens: int = 0) -> Self:
        """Without any data: the largest vocabulary, and so many tokens in a row of the batch."""
        tokens = target_tokens or usual_target_tokens(settings)
        ids = assumed_ids(settings, time_format(settings.time).bins)
        sizes = sizes_of(settings, ids, min(settings.decoder.max_tokens, tokens), tokens)
        in_step = None if settings.data.store_tokens else pretrained.configured_vit(settings)
        return cls(settings, sizes, in_step)

    def objective(self, runtime: Runtime) -> Captioning:
        return Captioning(ConfiguredModel(self.settings, self.sizes, runtime), self.vit)

    def batch_shapes(self, rows: int) -> Batch:
        return ConfiguredModel(self.settings, self.sizes).batch_shapes(rows, self.vit is not None)

    def frozen_shapes(self) -> Frozen:
        """With a phrase table as large as it may get."""
        retrieval, sizes, index = self.settings.retrieval, self.sizes, None
        if retrieval.k:
            rows = retrieval.max_phrases
            maps = _shape((retrieval.folds + 1, sizes.pooled_width + 1, sizes.phrase_width), "f4")
            index = PhraseIndex(
                _shape((rows, sizes.phrase_width), np.float32),
                _shape((rows, retrieval.phrase_tokens), np.int32),
                _shape((rows,), np.int32),
                maps if self.settings.fits_retrieval_map(False) else None,
            )
        return Frozen(index, nn.unbox(pretrained.abstract_vit(self.vit)) if self.vit else None)

    def arrange(self, frozen: Frozen, mesh: Mesh | AbstractMesh) -> tuple[Frozen, Frozen]:
        return self.objective(Runtime()).arrange(frozen, mesh)

    def divided_sizes(self) -> tuple[list[int], list[int]]:
        return self.objective(Runtime()).divided_sizes()

    def flops(self, tokens: float | None = None) -> float:
        if tokens is None:
            tokens = self.settings.train.batch_size * self.sizes.packed_length
        return flops.step_flops(self.settings, self.sizes, tokens, self.vit)
