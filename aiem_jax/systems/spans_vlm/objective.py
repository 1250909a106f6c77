"""The writer's loss: an event's words, given its frames. Only the adapters learn."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from aiem_jax.nn.adapters import new_adapters
from aiem_jax.nn.layers import Params, log_probs_of
from aiem_jax.nn.vision_language import Decoder, VisionLanguageSpec
from aiem_jax.train.step import Loss


class Batch(NamedTuple):
    image_tokens: Any  # float16 [B, frames x M, D]
    tokens: Any  # int32 [B, L]: the words and their end, padded with -1


@dataclass(frozen=True)
class AdapterObjective:
    decoder: Decoder
    prompt: tuple[int, ...]
    rank: int

    @functools.cached_property
    def abstract_frozen(self) -> Params:
        """The pretrained decoder's shapes, boxed with their logical axes."""
        init = functools.partial(self.decoder.init, method="teacher_forced")
        # No mesh: this one row would not divide among devices.
        with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
            return jax.eval_shape(lambda: init(jax.random.key(0), jnp.zeros((1, 1), int)))["params"]

    def initial_params(self, key: jax.Array) -> Params:
        return {"adapters": new_adapters(key, nn.unbox(self.abstract_frozen), self.rank)}

    def loss(self, params: Params, frozen: Params, batch: Batch, key: jax.Array) -> Loss:
        rows, length = batch.tokens.shape
        ids = jnp.c_[jnp.tile(jnp.array(self.prompt), (rows, 1)), batch.tokens[:, :-1]]
        variables = {"params": frozen, **params}
        logits: Any = self.decoder.apply(
            variables, ids, batch.image_tokens, length, method="teacher_forced"
        )
        real = batch.tokens >= 0
        return Loss(-jnp.where(real, log_probs_of(batch.tokens, logits), 0).sum(), real.sum())


def divided_sizes(spec: VisionLanguageSpec) -> tuple[list[int], list[int]]:
    """What `mesh.fsdp` must divide, and what `mesh.tensor` must."""
    return [spec.decoder.width], [
        spec.decoder.key_heads,
        spec.decoder.mlp_width,
        spec.vocabulary_size,
    ]
