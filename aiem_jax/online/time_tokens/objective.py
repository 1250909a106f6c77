"""AIEM's loss: the cross-entropy of each segment's target, with retrieval inside the step."""

import dataclasses
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, Mesh, NamedSharding

from aiem_jax.backbones import pretrained
from aiem_jax.nn.layers import Params, log_probs_of
from aiem_jax.nn.sharding import spec
from aiem_jax.nn.vit import VitSpec, apply_vit
from aiem_jax.online.time_tokens.batch import Batch
from aiem_jax.online.time_tokens.configured import ConfiguredModel
from aiem_jax.online.time_tokens.model import Clip
from aiem_jax.phrases.retrieval import PADDING, PhraseIndex, retrieve
from aiem_jax.train.mesh import shardings


class Frozen(NamedTuple):
    """What the step reads and never changes."""

    phrases: PhraseIndex | None
    vit: Params | None = None  # only where batches hold pixels


class Prediction(NamedTuple):
    """Of each position of a batch's packed targets."""

    logits: jax.Array  # [B, T, vocabulary]
    labels: jax.Array  # int32 [B, T]
    mask: jax.Array  # bool [B, T], false for padding


@dataclass(frozen=True)
class Captioning:
    """The objective of the paper's system. A loss of your own gets it as `objective`."""

    model: ConfiguredModel
    vit_spec: VitSpec | None = None  # only where batches hold pixels

    @property
    def vit(self) -> Any:
        assert self.vit_spec is not None
        return pretrained.vision_module(self.vit_spec, self.model.runtime)

    def initial_params(self, key: jax.Array) -> Params:
        """Fresh ones, boxed with their logical axes."""
        return self.model.initial_params(key)

    def loss(
        self, params: Params, frozen: Frozen, batch: Batch, key: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The cross-entropy summed over the targets' tokens, and their number."""
        logits, labels, mask = self.predict(params, frozen, batch, key)
        return jnp.where(mask, -log_probs_of(labels, logits), 0).sum(), mask.sum(dtype=jnp.float32)

    def predict(self, params: Params, frozen: Frozen, batch: Batch, key: jax.Array) -> Prediction:
        """The forward pass of training, with retrieval, and with dropout from `key`."""
        clip, retrieved = self._clip(frozen, batch), None
        if frozen.phrases is not None:
            settings = self.model.settings.retrieval
            retrieved = retrieve(
                frozen.phrases, settings, clip.pooled, batch.videos, batch.retrieves
            )
        logits: Any = self.model.module.apply(
            {"params": params}, clip, retrieved, batch.targets, rngs={"dropout": key}
        )
        targets = jax.tree.map(jnp.asarray, batch.targets)
        return Prediction(logits, targets.labels, targets.segments >= 0)

    def _clip(self, frozen: Frozen, batch: Batch) -> Clip:
        if batch.pixels is None:
            return Clip(batch.pooled, batch.tokens, batch.valid)
        assert frozen.vit is not None
        images = batch.pixels.reshape(-1, *batch.pixels.shape[3:])
        encoded = apply_vit(self.vit, self.model.sizes.patches > 0, frozen.vit, images)
        tokens, pooled = jax.tree.map(
            lambda a: a.reshape(*batch.valid.shape, *a.shape[1:]), encoded
        )
        return Clip(pooled * batch.valid[..., None], tokens, batch.valid)

    def divided_sizes(self) -> tuple[list[int], list[int]]:
        """What `mesh.fsdp` must divide, and what `mesh.tensor` must."""
        sizes = self.model.sizes
        stacks: list[Any] = [self.model.settings.model, sizes.decoder.stack]
        stacks += [self.vit_spec.stack] if self.vit_spec else []
        by_tensor = [size for stack in stacks for size in (stack.heads, stack.mlp_width)]
        return [stack.width for stack in stacks], [*by_tensor, sizes.decoder.vocabulary_size]

    def arrange(self, frozen: Frozen, mesh: Mesh | AbstractMesh) -> tuple[Frozen, Frozen]:
        """The frozen arrays as they go on a mesh, and their shardings."""
        index = frozen.phrases
        layout = jax.tree.map(lambda _: NamedSharding(mesh, spec()), index)
        if index is not None and len(index.owners) > self.model.settings.mesh.shard_phrases_above:
            extra, by_rows = -len(index.owners) % mesh.size, NamedSharding(mesh, spec("phrases"))
            fillers = {"embeddings": 0, "tokens": -1, "owners": PADDING}
            rows = {name: _padded(getattr(index, name), extra, fillers[name]) for name in fillers}
            index = dataclasses.replace(index, **rows, sharded=True)
            layout = dataclasses.replace(layout, **dict.fromkeys(rows, by_rows), sharded=True)
        vit_layout = shardings(self.abstract_vit(), mesh) if self.vit_spec else None
        return Frozen(index, frozen.vit), Frozen(layout, vit_layout)

    def abstract_vit(self) -> Params:
        """The ViT's shapes, boxed with their logical axes."""
        assert self.vit_spec is not None
        return pretrained.abstract_vit(self.vit_spec)


def _padded(rows: Any, extra: int, value: int) -> Any:
    if isinstance(rows, jax.ShapeDtypeStruct):
        return rows.update(shape=(len(rows) + extra, *rows.shape[1:]))
    return np.pad(rows, [(0, extra)] + [(0, 0)] * (rows.ndim - 1), constant_values=value)
